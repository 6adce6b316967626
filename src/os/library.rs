//! Shared libraries, loaded at run time.

use std::ffi::{CStr, CString, c_char, c_void};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::{NonNull, null};
use std::sync::atomic::{AtomicPtr, Ordering};

use super::page_bytes;

/// Tags of an ELF file's dynamic section, from the System V ABI.
const DT_PLTRELSZ: usize = 2;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_JMPREL: usize = 23;

/// The leading fields of the loader's `link_map`.
#[repr(C)]
struct LinkMap {
    base: usize,
    name: *const c_char,
    /// Tags with their values, up to a tag of zero.
    dynamic: *const [usize; 2],
}

/// `Elf64_Rela`.
#[repr(C)]
struct Relocation {
    offset: usize,
    /// Its upper half is the number of a symbol.
    info: usize,
    addend: isize,
}

/// A shared library. It is never closed: its threads and exit handlers outlive every handle.
#[derive(Debug)]
pub(crate) struct Library(NonNull<c_void>);

impl Library {
    /// Loads the library at `path` and runs its initialisers.
    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        // `dlopen` would look a bare file name up in the system's folders.
        Self::find(std::path::absolute(path)?)
    }

    /// As [`Library::open`], but a bare `name` is looked up where the system keeps libraries.
    pub(crate) fn find(name: impl AsRef<Path>) -> io::Result<Self> {
        let path = CString::new(name.as_ref().as_os_str().as_bytes())?;
        // SAFETY: `path` is a C string that outlives the call.
        let handle = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW | libc::RTLD_LOCAL) };
        NonNull::new(handle).map(Self).ok_or_else(loader_error)
    }

    /// The address of the symbol `name`.
    pub(crate) fn symbol(&self, name: &CStr) -> io::Result<NonNull<c_void>> {
        // SAFETY: the handle stays open for ever, and `name` is a C string.
        NonNull::new(unsafe { libc::dlsym(self.0.as_ptr(), name.as_ptr()) })
            .ok_or_else(loader_error)
    }

    /// Whether the program has a function `name` that takes the place of the one that this library
    /// or its dependencies define.
    pub(super) fn is_replaced(&self, name: &CStr) -> bool {
        // SAFETY: `name` is a C string.
        let global = NonNull::new(unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) });
        global.is_some() && global != self.symbol(name).ok()
    }

    /// Sends this library's own calls of the imported function `name` to `function`, and says whether
    /// it has any. It rewrites the entry that the loader has filled in.
    ///
    /// # Safety
    /// `function` can stand in for the other at any time.
    pub(super) unsafe fn redirect(&self, name: &CStr, function: *const c_void) -> bool {
        let mut map: *const LinkMap = null();
        // SAFETY: the loader has mapped the tables that the dynamic section names, and they stay. An
        // entry is an aligned pointer that is made writable first.
        unsafe {
            if libc::dlinfo(self.0.as_ptr(), libc::RTLD_DI_LINKMAP, (&raw mut map).cast()) != 0 {
                return false;
            }
            let LinkMap { base, dynamic, .. } = *map;
            let entries = (0..).map(|at| *dynamic.add(at)).take_while(|&[tag, _]| tag != 0);
            let value =
                |wanted| entries.clone().find(|&[tag, _]| tag == wanted).map(|[_, value]| value);
            // glibc has added the base to these, and musl has not.
            let address = |tag| value(tag).map(|at| if at < base { base + at } else { at });
            let (Some(names), Some(symbols), Some(table), Some(bytes)) =
                (address(DT_STRTAB), address(DT_SYMTAB), address(DT_JMPREL), value(DT_PLTRELSZ))
            else {
                return false;
            };
            let relocations = std::slice::from_raw_parts(
                table as *const Relocation,
                bytes / size_of::<Relocation>(),
            );
            let is_named = |relocation: &&Relocation| {
                let symbol = &*(symbols as *const libc::Elf64_Sym).add(relocation.info >> 32);
                CStr::from_ptr((names + symbol.st_name as usize) as *const c_char) == name
            };
            let Some(entry) = relocations.iter().find(is_named).map(|it| base + it.offset) else {
                return false;
            };
            let page = (entry - entry % page_bytes()) as *mut c_void;
            let is_writable =
                libc::mprotect(page, page_bytes(), libc::PROT_READ | libc::PROT_WRITE) == 0;
            if is_writable {
                AtomicPtr::from_ptr(entry as *mut *mut c_void)
                    .store(function.cast_mut(), Ordering::Release);
            }
            is_writable
        }
    }
}

/// Whether one library, or the program itself, defines both `functions`.
pub(super) fn are_of_one_library(functions: [*const c_void; 2]) -> bool {
    // SAFETY: the struct holds only pointers, and any address may be asked about.
    let [one, other] = functions.map(|function| unsafe {
        let mut found: libc::Dl_info = std::mem::zeroed();
        libc::dladdr(function, &mut found);
        found.dli_fbase
    });
    one == other
}

fn loader_error() -> io::Error {
    // SAFETY: `dlerror` has no preconditions, and its state belongs to this thread.
    let text = unsafe { libc::dlerror() };
    if text.is_null() {
        return io::Error::other("the loader returned a null address");
    }
    // SAFETY: `text` is a C string until this thread's next call to the loader.
    io::Error::other(unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
}
