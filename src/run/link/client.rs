//! The only user of the `redis` crate.

use std::time::Duration;

use redis::{ConnectionLike, IntoConnectionInfo, RedisError, Value};

use super::PASSWORD_VARIABLE;
use super::server::{RespCommand, RespValue, refusal};
use crate::error::{At, Error, ErrorKind, Result};
use crate::files::path_variable;

/// A link that brings no byte for this long is opened anew. TCP's own retries grow to minutes.
const SILENCE: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub(super) struct ServerClient(redis::Client);

pub(super) struct Connection(redis::Connection);

impl ServerClient {
    pub(super) fn new(url: &str) -> Result<Self> {
        // The crate's own message may quote the URL.
        let mut info = url.into_connection_info().map_err(|_| {
            Error::invalid(
                "it is no URL such as valkey://host:6379#run, or valkeys:// for TLS; a login goes \
                 before the host, as user:password@",
            )
        })?;
        let login = info.redis_settings().clone();
        if let (None, Ok(password)) = (login.password(), std::env::var(PASSWORD_VARIABLE)) {
            info = info.set_redis_settings(login.set_password(password));
        }
        let info = info.set_tcp_settings(redis::io::tcp::TcpSettings::default().set_nodelay(true));
        if !matches!(info.addr(), redis::ConnectionAddr::TcpTls { .. }) {
            return Ok(Self(redis::Client::open(info).map_err(fault)?));
        }
        // Another part of the program may have chosen already, and its choice serves too.
        #[allow(deprecated, reason = "it lacks only post-quantum key exchange, as for downloads")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let read = |name| path_variable(name).map(|path| std::fs::read(path).at(name)).transpose();
        let client_tls = match (read("KEEPFED_TLS_CERT")?, read("KEEPFED_TLS_KEY")?) {
            (Some(client_cert), Some(client_key)) => {
                Some(redis::ClientTlsConfig { client_cert, client_key })
            }
            (None, None) => None,
            _ => return Err(Error::invalid("set both KEEPFED_TLS_CERT and KEEPFED_TLS_KEY")),
        };
        let certificates =
            redis::TlsCertificates { client_tls, root_cert: read("KEEPFED_TLS_CA")? };
        let refused = |error| Error::invalid(format!("KEEPFED_TLS_CA, _CERT or _KEY: {error}"));
        redis::Client::build_with_tls(info, certificates).map(Self).map_err(refused)
    }

    pub(super) fn connect(&self) -> Result<Connection> {
        let connection = self.0.get_connection_with_timeout(SILENCE).map_err(fault)?;
        connection.set_read_timeout(Some(SILENCE)).map_err(fault)?;
        connection.set_write_timeout(Some(SILENCE)).map_err(fault)?;
        Ok(Connection(connection))
    }
}

impl Connection {
    /// Sends all `commands` at once. One that the server refuses has the refusal as its reply.
    pub(super) fn ask(&mut self, commands: &[RespCommand]) -> Result<Vec<RespValue>> {
        let mut packed = Vec::new();
        for words in commands {
            redis::Cmd::new().arg(words).write_packed_command(&mut packed);
        }
        let values = self.0.req_packed_commands(&packed, 0, commands.len()).map_err(fault)?;
        Ok(values.into_iter().map(reply).collect())
    }
}

fn reply(value: Value) -> RespValue {
    match value {
        Value::Int(number) => RespValue::Bytes(number.to_string().into()),
        Value::BulkString(bytes) => RespValue::Bytes(bytes),
        Value::SimpleString(text) => RespValue::Bytes(text.into()),
        Value::Okay => RespValue::Bytes("OK".into()),
        Value::Array(values) | Value::Set(values) => {
            RespValue::List(values.into_iter().map(reply).collect())
        }
        Value::ServerError(error) => {
            RespValue::Refused(format!("{} {}", error.code(), error.details().unwrap_or_default()))
        }
        _ => RespValue::Nil,
    }
}

/// What waiting will not cure is [`ErrorKind::Invalid`].
fn fault(error: RedisError) -> Error {
    let text = error.to_string();
    if error.kind() == redis::ErrorKind::AuthenticationFailed {
        refusal("WRONGPASS the user or the password is wrong")
    } else if text.to_lowercase().contains("certificate") {
        let advice = "KEEPFED_TLS_CA names the authority to trust, and KEEPFED_TLS_CERT and \
                      KEEPFED_TLS_KEY this host's own certificate";
        Error::invalid(format!("{text}; {advice}"))
    } else if text.contains("DB index") {
        Error::invalid("the server has no database with the URL's number")
    } else if let Some(code) = error.code() {
        refusal(&format!("{code} {}", error.detail().unwrap_or_default()))
    } else {
        Error::new(ErrorKind::Io, text)
    }
}
