//! The HTTP endpoint, with callers that are well made and callers that are not.

use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use xlane_core::ErrorKind;
use xlane_core::meter::{self, Metric};
use xlane_net::metrics::{self, Server};

const SCRAPE: &str = "GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n";

fn call(server: &Server, request: &str) -> TcpStream {
    let mut stream = TcpStream::connect(server.address().to_string()).unwrap();
    // Shorter than the server's patience, so that waiting for another caller to time out fails.
    stream.set_read_timeout(Some(Duration::from_secs(9))).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    stream
}

fn ask(server: &Server, request: &str) -> String {
    io::read_to_string(call(server, request)).unwrap()
}

#[test]
fn each_request_gets_its_status() {
    let server = metrics::serve(0).unwrap();
    assert_eq!(server.address().host(), "127.0.0.1");
    for (request, status, has_metrics) in [
        (SCRAPE, 200, true),
        ("GET /metrics?name=x HTTP/1.0\n\n", 200, true),
        ("HEAD /metrics HTTP/1.1\r\n\r\n", 200, false),
        ("GET / HTTP/1.1\r\n\r\n", 404, false),
        ("POST /metrics HTTP/1.1\r\nContent-Length: 2\r\n\r\nhi", 405, false),
        ("\u{16}\u{3}\u{1}é\n\n", 405, false),
        (&format!("GET /metrics HTTP/1.1\r\nCookie: {}", "x".repeat(100_000)), 431, false),
    ] {
        let answer = ask(&server, request);
        let (head, body) = answer.split_once("\r\n\r\n").unwrap();
        assert!(head.starts_with(&format!("HTTP/1.1 {status} ")), "{request:.40}: {head}");
        assert_eq!(body.contains("xlane_build_info{version="), has_metrics, "{request:.40}");
        let length = format!("Content-Length: {}\r", body.len());
        assert_eq!(head.contains(&length), !request.starts_with("HEAD"), "{head}");
    }
}

#[test]
fn silent_slow_and_deaf_callers_hold_up_no_other() {
    // More than the sockets of a caller that does not read can hold.
    let help = "x".repeat(8 << 20).leak();
    let _large = meter::enrol(|sheet| sheet.gauge(Metric::new("large", help), &[], 1));
    let server = metrics::serve("127.0.0.1:0").unwrap();
    let mut silent = Vec::from_iter((0..100).map(|_| call(&server, "")));
    let (mut slow, deaf) = (call(&server, &SCRAPE[..9]), call(&server, SCRAPE));

    assert!(ask(&server, SCRAPE).contains("\nlarge 1\n"));
    assert_eq!(silent[0].read(&mut [0]).unwrap(), 0, "the oldest makes room");
    slow.write_all(&SCRAPE.as_bytes()[9..]).unwrap();
    for caller in [slow, deaf] {
        assert!(io::read_to_string(caller).unwrap().contains("\nlarge 1\n"));
    }
}

#[test]
fn a_port_is_held_until_the_server_is_dropped() {
    let server = metrics::serve(0).unwrap();
    let (address, mut caller) = (server.address().clone(), call(&server, ""));
    ask(&server, "GET / HTTP/1.1\r\n\r\n");
    assert_eq!(metrics::serve(&address).unwrap_err().kind(), ErrorKind::AlreadyExists);
    drop(server);
    assert_eq!(caller.read(&mut [0]).unwrap(), 0);
    drop(metrics::serve(&address).unwrap());
    for (address, cause) in [("70000", "port is not"), ("-1", "port is not"), ("node", "no port")] {
        let error = metrics::serve(address).unwrap_err().to_string();
        assert!(error.starts_with("cannot serve metrics: ") && error.contains(cause), "{error}");
    }
}
