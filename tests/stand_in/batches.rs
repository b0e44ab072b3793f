//! Batches that ACL does not take.

use crate::support::*;

const HOST: aclrtMemLocationType = aclrtMemLocationType::ACL_MEM_LOCATION_TYPE_HOST;
const DEVICE: aclrtMemLocationType = aclrtMemLocationType::ACL_MEM_LOCATION_TYPE_DEVICE;

/// Copies of one byte each.
struct Batch {
    to: Vec<Pointer>,
    from: Vec<Pointer>,
    ends: Vec<aclrtMemcpyBatchAttr>,
    starts: Vec<usize>,
}

fn ends(from: aclrtMemLocationType, to: aclrtMemLocationType) -> aclrtMemcpyBatchAttr {
    let [from, to] = [from, to].map(|r#type| aclrtMemLocation { id: 0, r#type });
    aclrtMemcpyBatchAttr { srcLoc: from, dstLoc: to, ..Default::default() }
}

impl Batch {
    fn new(from: &Memory, to: &Memory, count: usize, ends: aclrtMemcpyBatchAttr) -> Self {
        let [from, to] = [from, to].map(|memory| (0..count).map(|n| memory.plus(n)).collect());
        Self { to, from, ends: vec![ends], starts: vec![0] }
    }

    fn run(&mut self, stream: Option<aclrtStream>) -> aclError {
        let (n, kinds, mut ones) = (self.to.len(), self.ends.len(), vec![1; self.to.len()]);
        let (to, from, lens) = (self.to.as_mut_ptr(), self.from.as_mut_ptr(), ones.as_mut_ptr());
        let (ends, starts) = (self.ends.as_mut_ptr(), self.starts.as_mut_ptr());
        match stream {
            None => call!(aclrtMemcpyBatch(to, lens, from, lens, n, ends, starts, kinds, &mut 0)),
            Some(on) => {
                call!(aclrtMemcpyBatchAsync(
                    to, lens, from, lens, n, ends, starts, kinds, &mut 0, on
                ))
            }
        }
    }

    #[track_caller]
    fn is_caught(&mut self, stream: aclrtStream, words: &str) {
        check_caught("aclrtMemcpyBatch", self.run(None), words);
        check_caught("aclrtMemcpyBatchAsync", self.run(Some(stream)), words);
    }
}

#[test]
fn no_batch_goes_from_device_to_device_whatever_it_claims() {
    on_stream(|stream| {
        let (from, to) = (Memory::holding(&[1; 2]), Memory::holding(&[0; 2]));
        Batch::new(&from, &to, 2, ends(DEVICE, DEVICE)).is_caught(stream, "a batch cannot go");
        for claim in [ends(HOST, DEVICE), ends(DEVICE, HOST)] {
            Batch::new(&from, &to, 2, claim).is_caught(stream, "from device memory to device");
        }
        assert_eq!(read(to.at, 2), [0; 2]);
    });
}

#[test]
fn a_batch_has_at_most_4096_entries() {
    on_stream(|stream| {
        let (from, to) = (Memory::holding(&pattern(4097)), Memory::pinned(4097));
        Batch::new(&from, &to, 4097, ends(DEVICE, HOST)).is_caught(stream, "not 4097");
        assert_eq!(Batch::new(&from, &to, 4096, ends(DEVICE, HOST)).run(None), ACL_SUCCESS);
        assert_eq!(read(to.at, 4097), [pattern(4096), vec![GARBAGE]].concat());
    });
}

#[test]
fn a_batch_has_one_direction_rising_indexes_and_no_order() {
    on_stream(|stream| {
        let (from, to) = (Memory::pinned(2), Memory::device(2));
        let (up, down) = (ends(HOST, DEVICE), ends(DEVICE, HOST));
        let sound = || Batch::new(&from, &to, 2, up);
        Batch { ends: vec![up, down], starts: vec![0, 1], ..sound() }
            .is_caught(stream, "both ways");
        Batch { starts: vec![1], ..sound() }.is_caught(stream, "must start at 0");
        Batch { ends: vec![up, up], starts: vec![0, 0], ..sound() }.is_caught(stream, "and rise");
        Batch { to: vec![to.at; 2], ..sound() }.is_caught(stream, "destinations overlap");
        assert_eq!(sound().run(None), ACL_SUCCESS);
    });
}
