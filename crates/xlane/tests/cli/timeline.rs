//! Reading what `xlane demo --trace` writes.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde_json::Value;

/// The slices and instants of each `process/track`, in order, and how many arrows join slices.
pub(crate) struct Timeline {
    pub(crate) tracks: BTreeMap<String, Vec<Value>>,
    pub(crate) arrows: usize,
}

pub(crate) fn start(event: &Value) -> u64 {
    event["ts"].as_u64().unwrap()
}

pub(crate) fn end(event: &Value) -> u64 {
    start(event) + event["dur"].as_u64().unwrap_or(0)
}

impl Timeline {
    /// Checks what a viewer needs: that every track has a name, that its slices do not overlap, and
    /// that each arrow has two ends, in slices.
    pub(crate) fn read(path: &Path) -> Self {
        let file: Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
        let events = file["traceEvents"].as_array().unwrap();
        let of_phase = |phase: &'static str| events.iter().filter(move |it| it["ph"] == phase);
        let name = |what: &str, key: &str, event: &Value| {
            let naming = of_phase("M").find(|it| it["name"] == what && it[key] == event[key]);
            naming.unwrap()["args"]["name"].as_str().unwrap()
        };
        let track =
            |it| format!("{}/{}", name("process_name", "pid", it), name("thread_name", "tid", it));

        let mut tracks = BTreeMap::<_, Vec<Value>>::new();
        for event in of_phase("X").chain(of_phase("i")) {
            let earlier = tracks.entry(track(event)).or_default();
            assert!(earlier.last().is_none_or(|last| end(last) <= start(event)), "{event}");
            earlier.push(event.clone());
        }
        for event in of_phase("s").chain(of_phase("f")) {
            let holds = |slice| (start(slice)..=end(slice)).contains(&start(event));
            assert!(tracks[&track(event)].iter().any(holds), "{event}");
        }
        let ids = |phase| Vec::from_iter(of_phase(phase).map(|it| it["id"].as_u64().unwrap()));
        assert_eq!(ids("s"), ids("f"));
        Self { tracks, arrows: ids("s").len() }
    }

    pub(crate) fn named(&self, track: &str, name: &str) -> Vec<&Value> {
        self.tracks[track].iter().filter(|event| event["name"] == name).collect()
    }
}
