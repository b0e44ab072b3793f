//! What proving the secret, and TLS, add to a bare TCP connection on loopback.

use std::net::{TcpListener, TcpStream};
use std::time::Duration;

use criterion::Criterion;
use xlane_core::Deadline;
use xlane_net::{Connection, Listener, Secret, Server};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    // Each closed connection holds a port for a minute, so the runs are kept short.
    let brief = Duration::from_millis(300);
    let mut criterion =
        Criterion::default().warm_up_time(brief).measurement_time(brief).configure_from_args();

    let bare = TcpListener::bind("127.0.0.1:0")?;
    let address = bare.local_addr()?;
    criterion.bench_function("connect/bare", |b| {
        b.iter(|| (TcpStream::connect(address).expect("a connection"), bare.accept()));
    });

    let proved = [
        ("connect/proved", false),
        #[cfg(feature = "tls")]
        ("connect/tls", true),
    ];
    for (name, tls) in proved {
        let secret = Secret::new(Secret::generate()?)?.with_tls(tls);
        let listener = Listener::tcp(&"127.0.0.1:0".parse()?)?;
        let address = listener.bound().ok_or("no port")?.into();
        let _server = Server::start(vec![listener], secret.clone(), drop)?;
        criterion.bench_function(name, |b| {
            let deadline = || Deadline::after(Duration::from_secs(5));
            b.iter(|| Connection::dial(&address, &secret, deadline()).expect("a connection"));
        });
    }
    criterion.final_summary();
    Ok(())
}
