//! A prefill engine leases a request's blocks to a decode engine, which reads them and says so.
//!
//! Both are in one process here for brevity; only the address has to pass between them.

use std::time::Duration;

use hixl_exec::{Access, Engine, Options, Piece, Secret};

const BLOCK: u64 = 128 << 10;
const LEASES: u8 = 0;
const TIMEOUT: Duration = Duration::from_secs(5);

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let settings = Engine::builder().secret(Secret::new(Secret::generate()?)?);
    let (prefill, decode) = (settings.clone().build()?, settings.build()?);
    let computed = [9, 2, 14];

    // Prefill keeps its cache private, and grants only the blocks of this request.
    let cache = prefill.alloc("cache", 16 * BLOCK, Access::empty())?;
    for block in computed {
        cache.write_at(block * BLOCK, &vec![block as u8; BLOCK as usize])?;
    }
    let lease =
        cache.grant(computed.map(|block| block * BLOCK..(block + 1) * BLOCK), Access::READ)?;
    let to_decode = prefill.connect(decode.address(), TIMEOUT)?;
    prefill.channel(LEASES).send(&to_decode, &lease.ticket(), TIMEOUT)?;

    // Decode answers on the link that the ticket came by.
    let offer = decode.channel(LEASES).recv(TIMEOUT).ok_or("no lease came")?;
    let leased = offer.peer.redeem(&offer.payload, TIMEOUT)?;
    let blocks = decode.register("blocks", vec![0; 3 * BLOCK as usize], Access::empty())?;
    let piece = |(slot, block)| Piece { local: slot * BLOCK, remote: block * BLOCK, len: BLOCK };
    let pieces: Vec<Piece> = (0..).zip(computed).map(piece).collect();
    let receipt =
        offer.peer.read(&blocks, &leased, &pieces, Options::new(TIMEOUT).notify("done"))?;
    println!("{} bytes arrived by the {} path", receipt.bytes, receipt.path);

    // The notification comes after the data, so prefill can take the blocks back.
    assert_eq!(prefill.notifications(TIMEOUT)[0].payload, b"done");
    lease.revoke()?;
    if let Err(refusal) = offer.peer.read(&blocks, &leased, &pieces[..1], TIMEOUT) {
        println!("a late read is refused: {refusal}");
    }
    let firsts: Vec<u8> = blocks.close()?.into_iter().step_by(BLOCK as usize).collect();
    assert_eq!(firsts, [9, 2, 14]);
    Ok(())
}
