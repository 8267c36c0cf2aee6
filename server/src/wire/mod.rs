//! The PostgreSQL protocol.
//!
//! pgwire provides the messages, TLS negotiation and SCRAM. The conversation itself is ours,
//! because rows must stream, and portals must live exactly as long as they do in PostgreSQL.
//!
//! | Module | Duty |
//! |---|---|
//! | `login` | From the first byte to a connection to the engine, and cancel requests |
//! | `throttle` | The limits on clients that have not logged in |
//! | `client` | The state machine that answers messages |
//! | `results` | The sending of a statement's rows |
//! | `copy` | The data of COPY, in and out |
//! | `transport` | Buffered messages in and out |

mod client;
mod copy;
mod login;
mod results;
mod throttle;
mod transport;

pub use login::Gate;
use tokio::net::TcpStream;

pub async fn converse(socket: TcpStream, gate: &Gate) -> std::io::Result<()> {
    match gate.admit(socket).await? {
        Some((transport, connection, _registration)) => {
            client::Client::new(transport, connection).run(&gate.closing).await
        }
        None => Ok(()),
    }
}
