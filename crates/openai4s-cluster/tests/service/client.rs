//! A client of the example service. It speaks HTTP/1.0, whose bodies end with the connection.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use serde_json::Value;

use crate::fixture::seconds;

pub(crate) const TOKEN: &str = "token-of-the-test";

pub(crate) struct Client {
    pub(crate) address: SocketAddr,
    pub(crate) token: &'static str,
}

impl Client {
    pub(crate) fn submit(&self, key: &str, request: &Value) -> (u16, Value) {
        let body = request.to_string();
        let headers = format!(
            "Idempotency-Key: {key}\r\nContent-Type: application/json\r\nContent-Length: {}\r\n",
            body.len()
        );
        let (code, body) = self.send("POST /runs", &headers, &body);
        (code, serde_json::from_reader(body).unwrap())
    }

    pub(crate) fn json(&self, route: &str) -> (u16, Value) {
        let (code, body) = self.send(route, "", "");
        (code, serde_json::from_reader(body).unwrap())
    }

    pub(crate) fn stdout(&self, run: &str) -> String {
        let mut text = String::new();
        self.send(&format!("GET /runs/{run}/stdout"), "", "").1.read_to_string(&mut text).unwrap();
        text
    }

    /// Returns the phase of each event, as it arrives.
    pub(crate) fn phases(&self, run: &str) -> impl Iterator<Item = String> + use<> {
        let lines = self.send(&format!("GET /runs/{run}/events"), "", "").1.lines();
        lines.filter_map(|line| {
            let event: Value = serde_json::from_str(line.unwrap().strip_prefix("data: ")?).unwrap();
            Some(event["phase"].as_str().unwrap().to_owned())
        })
    }

    fn send(&self, route: &str, headers: &str, body: &str) -> (u16, BufReader<TcpStream>) {
        let mut socket = TcpStream::connect(self.address).unwrap();
        socket.set_read_timeout(Some(seconds(120))).unwrap();
        let token = self.token;
        let text =
            format!("{route} HTTP/1.0\r\nAuthorization: Bearer {token}\r\n{headers}\r\n{body}");
        socket.write_all(text.as_bytes()).unwrap();
        let mut response = BufReader::new(socket);
        let lines = response.by_ref().lines().map(Result::unwrap);
        let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        (head[0].split(' ').nth(1).unwrap().parse().unwrap(), response)
    }
}
