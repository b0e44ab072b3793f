//! A server that greets whoever holds its secret, and turns away whoever does not.

use std::time::Duration;

use xlane_core::Deadline;
use xlane_net::{Connection, Listener, Secret, Server};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let deadline = Deadline::after(Duration::from_secs(5));
    let secret = Secret::new(Secret::generate()?)?;

    let listener = Listener::tcp(&"127.0.0.1:0".parse()?)?;
    let address = listener.bound().ok_or("no port")?.into();
    let _server = Server::start(vec![listener], secret.clone(), move |mut caller| {
        if let Ok(name) = caller.receive::<String>(deadline) {
            let _ = caller.send(&format!("hello, {name}"), deadline);
        }
    })?;

    let mut connection = Connection::dial(&address, &secret, deadline)?;
    connection.send(&"decode", deadline)?;
    println!("{}", connection.receive::<String>(deadline)?);

    if let Err(refusal) = Connection::dial(&address, &Secret::new("a guess")?, deadline) {
        println!("{refusal}");
    }
    Ok(())
}
