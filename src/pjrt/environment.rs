//! Plugins read many of their settings from the process's environment.

use crate::error::{Result, ensure};

/// Sets a variable for plugins that are yet to load. That is sound only while the process has
/// one thread, so later it is an error unless the variable already has the value.
pub(crate) fn set_variable(name: &str, value: &str) -> Result<()> {
    ensure!(
        !name.is_empty() && !name.contains(['=', '\0']) && !value.contains('\0'),
        "{name:?} = {value:?} cannot be an environment variable"
    );
    if std::env::var_os(name).is_some_and(|current| current == value) {
        return Ok(());
    }
    ensure!(
        crate::os::has_one_thread(),
        "{name} cannot be set once the process has several threads: start it with {name}={value}"
    );
    // SAFETY: this is the only thread, so none reads the environment meanwhile.
    unsafe { std::env::set_var(name, value) };
    Ok(())
}
