//! What the server's errors mean to a caller.

use mysql_async::{DriverError, IoError};
use tierlog_core::{Error, ErrorKind};

pub(super) const NO_DATABASE: u16 = 1049;
pub(super) const NO_TABLE: u16 = 1146;

pub(super) enum Failure {
    Library(mysql_async::Error),
    Ours(Error),
}

impl Failure {
    pub(super) fn code(&self) -> Option<u16> {
        match self {
            Self::Library(mysql_async::Error::Server(error)) => Some(error.code),
            _ => None,
        }
    }

    /// Whether the connection is gone. A server sends one of these codes just before it closes the connection.
    pub(super) fn is_hangup(&self) -> bool {
        use mysql_async::Error::{Driver, Io};
        matches!(self, Self::Library(Io(_) | Driver(_))) || matches!(self.code(), Some(1053 | 1927 | 4031))
    }

    pub(super) fn into_error(self) -> Error {
        use ErrorKind::{Config, Damaged, Full, TooLarge, Unavailable};
        use mysql_async::Error::{Driver, Io, Server};
        let error = match self {
            Self::Ours(error) => return error,
            Self::Library(error) => error,
        };
        match &error {
            Server(error) => {
                let kind = match error.code {
                    1044 | 1045 | NO_DATABASE | 1102 | 1130 | 1142 | 1143 | 1227 | 1698 | 3159 => Config,
                    1021 | 1114 => Full,
                    1153 | 1301 => TooLarge,
                    1054 | 1062 | NO_TABLE | 1712 => Damaged,
                    _ => Unavailable,
                };
                Error::new(
                    kind,
                    format_args!("{} (error {})", error.message.replace(char::is_control, " "), error.code),
                )
            }
            Io(IoError::Tls(cause)) => Error::new(Config, format_args!("TLS failed: {cause}")),
            Io(IoError::Io(cause)) => match tierlog_tls::failure(cause) {
                Some(failure) => {
                    let cause = tierlog_tls::explain(failure, "storage.mysql_ca_file");
                    Error::new(Config, format_args!("TLS failed: {cause}"))
                }
                None => Error::new(Unavailable, cause),
            },
            Driver(DriverError::NoClientSslFlagFromServer) => Error::new(Config, "it does not offer TLS"),
            Driver(
                cause @ (DriverError::UnknownAuthPlugin { .. } | DriverError::CleartextPluginDisabled),
            ) => Error::new(Config, cause),
            Driver(DriverError::PacketTooLarge) => {
                Error::new(TooLarge, "a value is over its max_allowed_packet")
            }
            _ => Error::new(Unavailable, error),
        }
    }
}

impl From<mysql_async::Error> for Failure {
    fn from(error: mysql_async::Error) -> Self {
        Self::Library(error)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Ours(error)
    }
}
