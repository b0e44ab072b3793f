//! `--metrics`. The Python package's tests check the metrics themselves.

use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::Stdio;

use crate::escaping::join;
use crate::harness::*;

/// Where a command whose standard error is piped says that its metrics are.
fn address_of(process: &mut Running) -> String {
    let line = BufReader::new(process.0.stderr.as_mut().unwrap()).lines().next().unwrap().unwrap();
    let url = line.strip_prefix("xlane: metrics at http://");
    url.and_then(|url| url.strip_suffix("/metrics")).expect(&line).to_owned()
}

fn scrape(address: &str) -> String {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.write_all(b"GET /metrics HTTP/1.1\r\n\r\n").unwrap();
    io::read_to_string(stream).unwrap()
}

#[test]
fn serve_counts_the_bytes_that_it_sends() {
    let (folder, file) = (Folder::new(), layered(2, 100_000));
    let mut serve = xlane("serve --metrics 0");
    let mut server = Server::run(serve.arg(folder.write("kv", &file)).stderr(Stdio::piped()));
    let address = address_of(&mut server.process);
    server.pull(&folder.path("out"), "--transport tcp").succeeds();

    // The header is read twice.
    let sent = 2 * file.len() - 200_000;
    let series =
        format!("xlane_transfer_bytes_total{{direction=\"served\",path=\"tcp\"}} {sent}\n");
    eventually(|| scrape(&address).contains(&series).then_some(()));
    assert_says(&scrape(&address), "\nxlane_links_lost_total 0\n");

    let taken = format!("cannot serve metrics: cannot listen on {address}");
    server.pull(&folder.path("out"), &format!("--metrics {address}")).fails(&taken);
}

#[test]
fn the_scheduler_shows_other_processes_queues() {
    let folder = Folder::new();
    let (path, mut serve) = (folder.path("sched.sock"), xlane("sched serve --metrics 0 --socket"));
    let mut server = Running::start(serve.arg(&path).stderr(Stdio::piped()));
    let address = address_of(&mut server);
    let _queue = join(&mut server, &path, "a\"\n");

    let series = r#"xlane_scheduler_queues{queue="a\"\\n",device="a\"\\n",state="idle"} 1"#;
    eventually(|| scrape(&address).lines().any(|line| line == series).then_some(()));
}
