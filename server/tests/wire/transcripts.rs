//! Conversations in which every reply must be PostgreSQL's, byte for byte.
//!
//! Of errors and notices only the SQLSTATE counts, and of a table's OID only whether there is one.

use crate::oracle::Oracle;
use crate::raw::Raw;
use crate::server::Server;

fn counted<T>(items: &[T]) -> [u8; 2] {
    (items.len() as u16).to_be_bytes()
}

fn formats(list: &str) -> Vec<u8> {
    let codes: Vec<[u8; 2]> = list.bytes().map(|code| [0, code - b'0']).collect();
    [&counted(&codes)[..], codes.as_flattened()].concat()
}

fn listed(list: &str, encode: impl Fn(&str) -> Vec<u8>) -> Vec<u8> {
    let items: Vec<_> = list.split_whitespace().map(encode).collect();
    [&counted(&items)[..], &items.concat()].concat()
}

fn value(text: &str) -> Vec<u8> {
    let bytes = match text.strip_prefix("0x") {
        _ if text == "NULL" => return vec![0xff; 4],
        Some(hex) => (0..hex.len())
            .step_by(2)
            .map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap())
            .collect(),
        None => text.as_bytes().to_vec(),
    };
    [&(bytes.len() as u32).to_be_bytes()[..], &bytes].concat()
}

/// `transcripts.txt` says how a message is written.
fn send(raw: &mut Raw, line: &str) {
    let (kind, fields) = (line.as_bytes()[0], line[1..].trim_start());
    let field = |at: usize| fields.split('`').nth(at).unwrap_or_default();
    let text = |at: usize| [field(at).as_bytes(), b"\0"].concat();
    let body = match kind {
        b'P' => vec![
            text(0),
            text(1),
            listed(field(2), |oid| oid.parse::<u32>().unwrap().to_be_bytes().into()),
        ],
        b'B' => {
            vec![text(0), text(1), formats(field(3)), listed(field(2), value), formats(field(4))]
        }
        b'E' => vec![text(0), field(1).parse::<u32>().unwrap_or(0).to_be_bytes().into()],
        b'Q' | b'D' | b'C' | b'f' => vec![text(0)],
        b'd' => vec![fields.replace("\\n", "\n").into()],
        _ => vec![],
    };
    raw.send(kind, &[&body.concat()]);
}

fn reply(raw: &mut Raw) -> String {
    let (kind, mut body) = raw.read();
    match kind {
        b'E' | b'N' => {
            body =
                body.split(|&byte| byte == 0).find(|field| field.starts_with(b"C")).unwrap().into()
        }
        b'T' => {
            let mut at = 2;
            while let Some(name) = body[at..].iter().position(|&byte| byte == 0) {
                let table = &mut body[at + name + 1..][..4];
                table.fill(u8::from(table != [0; 4]));
                at += name + 19;
            }
        }
        _ => {}
    }
    format!("{} {}", char::from(kind), body.escape_ascii())
}

/// A paragraph is sent whole, as a pipeline. A last query marks the end of its replies.
fn transcript(raw: &mut Raw, paragraph: &str) -> Vec<String> {
    paragraph.lines().filter(|line| !line.starts_with('#')).for_each(|line| send(raw, line));
    send(raw, "Q ROLLBACK; SELECT 'the end'");
    let mut replies = vec![reply(raw)];
    while !replies.last().unwrap().ends_with("the end") {
        replies.push(reply(raw));
    }
    raw.until_ready();
    replies
}

#[test]
fn corner_cases_of_the_protocol_go_as_in_postgresql() {
    let (server, oracle) = (Server::start(&[]), Oracle::start());
    let (mut ours, mut theirs) = (Raw::connect(&server), Raw::connect_to_oracle(&oracle));
    let mut faults = Vec::new();
    for paragraph in include_str!("transcripts.txt").split("\n\n") {
        let (got, expected) =
            (transcript(&mut ours, paragraph), transcript(&mut theirs, paragraph));
        if let Some(at) = got.iter().zip(&expected).position(|(got, expected)| got != expected) {
            let title = paragraph.lines().next().unwrap();
            faults.push(format!(
                "{title}\n  after {:?}\n  got {}\n  expected {}",
                &got[at.saturating_sub(3)..at],
                got[at],
                expected[at]
            ));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
