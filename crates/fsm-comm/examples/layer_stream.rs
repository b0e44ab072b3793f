//! A prefill worker pushes each layer as it computes it, and a decode worker uses each as it comes.
//!
//! Both are in one process here for brevity; only the address and the key have to pass between them.

use std::thread;
use std::time::Duration;

use fsm_comm::{
    CacheId, CacheSpec, Cluster, ClusterId, DType, Engine, Key, LeaseEnd, Remote, Role, Secret,
    Tensor,
};

const LAYERS: u32 = 8;
const TIMEOUT: Duration = Duration::from_secs(30);

fn main() -> fsm_comm::Result<()> {
    let settings = Engine::builder().secret(Secret::new(Secret::generate()?)?);
    let prefill = Cluster::new(&settings.clone().build()?, ClusterId(1), Role::Prompt)?;
    let decode = Cluster::new(&settings.build()?, ClusterId(2), Role::Decoder)?;
    let spec = CacheSpec::paged(LAYERS, [Tensor::latent(DType::F8E4M3, 576)], 64, 16);
    let (computed, cache) =
        (prefill.alloc(CacheId(0), spec.clone())?, decode.alloc(CacheId(0), spec)?);
    let contents = |layer: u32| vec![layer as u8; cache.spec().block_bytes(0) as usize];

    // Decode sets a block aside. Only it knows which.
    let key = Key::request("chat-1");
    let lease = decode.reserve(key.clone(), cache.blocks([40]), TIMEOUT)?;

    thread::scope(|scope| {
        let sender = scope.spawn(|| {
            let peer = prefill.link(decode.address(), TIMEOUT)?;
            let (push, layers) =
                prefill.push_layers(computed.blocks([7]), Remote::key(peer, key), TIMEOUT)?;
            for layer in 0..LAYERS {
                computed.write_block(layer, 0, 7, &contents(layer))?;
                layers.computed(layer)?;
            }
            push.wait()
        });

        for layer in 0..LAYERS {
            lease.wait_layer(layer, TIMEOUT)?;
            assert_eq!(cache.read_block(layer, 0, 40)?, contents(layer));
        }
        assert_eq!(lease.wait(TIMEOUT)?.end, LeaseEnd::Filled);
        let receipt = sender.join().expect("the sender does not panic")?;
        println!("{LAYERS} layers, {} bytes, arrived one by one", receipt.bytes);
        Ok(())
    })
}
