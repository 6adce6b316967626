//! Passing open files through a socket.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::os::unix::net::UnixStream;

/// A control message with room for `N` descriptors, laid out as the `CMSG` macros would.
#[repr(C)]
struct Rights<const N: usize> {
    header: libc::cmsghdr,
    descriptors: [RawFd; N],
}

impl<const N: usize> Rights<N> {
    const BYTES: usize = size_of::<libc::cmsghdr>() + size_of::<[RawFd; N]>();

    fn new(descriptors: [RawFd; N]) -> Self {
        // SAFETY: zeros are a valid header.
        let mut header: libc::cmsghdr = unsafe { std::mem::zeroed() };
        header.cmsg_len = Self::BYTES as _;
        header.cmsg_level = libc::SOL_SOCKET;
        header.cmsg_type = libc::SCM_RIGHTS;
        Self { header, descriptors }
    }

    /// Runs `call` on a message of `byte` and these rights, again if a signal interrupts it.
    /// Returns whether the byte was moved.
    fn transfer(
        &mut self,
        byte: &mut u8,
        call: impl Fn(&mut libc::msghdr) -> isize,
    ) -> io::Result<bool> {
        let mut data = libc::iovec { iov_base: std::ptr::from_mut(byte).cast(), iov_len: 1 };
        // SAFETY: zeros are an empty message.
        let mut message: libc::msghdr = unsafe { std::mem::zeroed() };
        message.msg_iov = &mut data;
        message.msg_iovlen = 1;
        message.msg_control = std::ptr::from_mut(self).cast();
        message.msg_controllen = Self::BYTES as _;
        loop {
            let moved = call(&mut message);
            match super::check(moved as libc::c_int) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => return result.map(|()| moved == 1),
            }
        }
    }
}

/// Sends `byte`, and `files` with it.
pub(crate) fn send_files<const N: usize>(
    socket: &UnixStream,
    mut byte: u8,
    files: [&File; N],
) -> io::Result<()> {
    let send = |message: &mut libc::msghdr| {
        // SAFETY: all that the message points to outlives the call.
        unsafe { libc::sendmsg(socket.as_raw_fd(), message, libc::MSG_NOSIGNAL) }
    };
    Rights::new(files.map(File::as_raw_fd)).transfer(&mut byte, send).map(drop)
}

/// The next byte, and up to `N` files that came with it. No program that this one starts gets them.
pub(crate) fn receive_files<const N: usize>(socket: &UnixStream) -> io::Result<(u8, Vec<File>)> {
    const NONE: RawFd = -1;
    let receive = |message: &mut libc::msghdr| {
        // SAFETY: all that the message points to outlives the call, and has the sizes it states.
        unsafe { libc::recvmsg(socket.as_raw_fd(), message, libc::MSG_CMSG_CLOEXEC) }
    };
    let mut byte = 0;
    let mut rights = Rights::new([NONE; N]);
    if !rights.transfer(&mut byte, receive)? {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let Rights { header, descriptors } = rights;
    let are_files = header.cmsg_level == libc::SOL_SOCKET && header.cmsg_type == libc::SCM_RIGHTS;
    let received = descriptors.into_iter().filter(|&descriptor| are_files && descriptor != NONE);
    // SAFETY: the kernel has just made these descriptors, so nothing else owns them.
    let files = received.map(|descriptor| unsafe { File::from_raw_fd(descriptor) });
    Ok((byte, files.collect()))
}
