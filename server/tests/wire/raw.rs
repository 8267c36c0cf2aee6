//! A client that sends whatever messages it is told to, and describes each reply in a word or two.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use bytes::BytesMut;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::frontend;

use crate::oracle::Oracle;
use crate::server::{PASSWORD, Server};

const PATIENCE: Duration = Duration::from_secs(120);

trait Stream: Read + Write {}
impl<T: Read + Write> Stream for T {}

pub struct Raw(Box<dyn Stream>);

impl Raw {
    pub fn connect(server: &Server) -> Self {
        let stream = TcpStream::connect(("127.0.0.1", server.port)).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut raw = Self(Box::new(stream));
        let mut scram = ScramSha256::new(PASSWORD.as_bytes(), ChannelBinding::unsupported());
        raw.write(|out| frontend::startup_message([("user", "firesteel")], out));
        raw.read();
        raw.write(|out| frontend::sasl_initial_response(SCRAM_SHA_256, scram.message(), out));
        scram.update(&raw.read().1[4..]).unwrap();
        raw.write(|out| frontend::sasl_response(scram.message(), out));
        scram.finish(&raw.read().1[4..]).unwrap();
        raw.until_ready();
        raw
    }

    pub fn connect_to_oracle(oracle: &Oracle) -> Self {
        let stream = UnixStream::connect(oracle.socket()).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        let mut raw = Self(Box::new(stream));
        raw.write(|out| {
            frontend::startup_message([("user", "oracle"), ("database", "postgres")], out)
        });
        raw.until_ready();
        raw
    }

    fn write(&mut self, encode: impl FnOnce(&mut BytesMut) -> std::io::Result<()>) {
        let mut bytes = BytesMut::new();
        encode(&mut bytes).unwrap();
        self.0.write_all(&bytes).unwrap();
    }

    pub fn send(&mut self, kind: u8, parts: &[&[u8]]) -> &mut Self {
        let body = parts.concat();
        self.0
            .write_all(&[&[kind][..], &(body.len() as u32 + 4).to_be_bytes(), &body].concat())
            .unwrap();
        self
    }

    pub fn query(&mut self, sql: &str) -> String {
        self.send(b'Q', &[sql.as_bytes(), b"\0"]).until_ready()
    }

    pub fn parse(&mut self, name: &str, sql: &str) -> &mut Self {
        self.send(b'P', &[name.as_bytes(), b"\0", sql.as_bytes(), b"\0\0\0"])
    }

    pub fn bind(&mut self, portal: &str, statement: &str) -> &mut Self {
        self.send(b'B', &[portal.as_bytes(), b"\0", statement.as_bytes(), b"\0", &[0; 6]])
    }

    pub fn execute(&mut self, portal: &str, limit: i32) -> &mut Self {
        self.send(b'E', &[portal.as_bytes(), b"\0", &limit.to_be_bytes()])
    }

    pub fn sync(&mut self) -> String {
        self.send(b'S', &[]).until_ready()
    }

    pub fn read(&mut self) -> (u8, Vec<u8>) {
        let mut header = [0; 5];
        self.0.read_exact(&mut header).unwrap();
        let mut body = vec![0; u32::from_be_bytes(*header.last_chunk().unwrap()) as usize - 4];
        self.0.read_exact(&mut body).unwrap();
        (header[0], body)
    }

    pub fn next(&mut self) -> String {
        let (kind, body) = self.read();
        let text = String::from_utf8_lossy(&body);
        let field = |code: char| {
            text.split('\0')
                .find_map(|field| field.strip_prefix(code))
                .unwrap_or_default()
                .to_owned()
        };
        match kind {
            b'D' => format!("row({})", String::from_utf8_lossy(&body[6..])),
            b'C' => format!("done({})", text.trim_end_matches('\0')),
            b'E' if field('P').is_empty() => format!("error({})", field('C')),
            b'E' => format!("error({} at {})", field('C'), field('P')),
            b'N' => format!("notice({})", field('M')),
            b'S' => format!("setting({})", text.trim_end_matches('\0').replace('\0', "=")),
            b'Z' => format!("ready({text})"),
            b'1' => "parsed".into(),
            b'2' => "bound".into(),
            b'3' => "closed".into(),
            b'I' => "empty".into(),
            b'T' => "columns".into(),
            b'n' => "no-data".into(),
            b's' => "suspended".into(),
            b't' => "parameters".into(),
            other => char::from(other).to_string(),
        }
    }

    pub fn until_ready(&mut self) -> String {
        let mut replies = vec![self.next()];
        while !replies.last().unwrap().starts_with("ready") {
            replies.push(self.next());
        }
        replies.join(" ")
    }
}
