//! Which of UCX's layers an endpoint uses. Version 1.13 tells only in its account for people.

use super::library::Version;
use super::sys::*;

#[derive(Debug, Default)]
pub(super) struct Layers {
    /// The one for active messages, and so for any get that UCX would emulate.
    messages: Option<String>,
    all: Vec<String>,
}

impl Layers {
    /// # Safety
    ///
    /// `endpoint` is live, and this thread has its worker to itself.
    pub(super) unsafe fn of(api: &Api, endpoint: *mut ucp_ep) -> Self {
        // The lanes come first, and there are at most 64.
        let mut text = vec![0u8; 16 << 10];
        // SAFETY: the caller answers for the endpoint, and the file is closed before it is read.
        unsafe {
            let file = fmemopen(text.as_mut_ptr().cast(), text.len(), c"w".as_ptr());
            if !file.is_null() {
                (api.ucp_ep_print_info)(endpoint, file);
                fclose(file);
            }
        }
        Self::parse(&String::from_utf8_lossy(&text))
    }

    fn parse(account: &str) -> Self {
        let lanes = || account.lines().filter(|line| line.contains(" lane["));
        let layer = |lane: &str| {
            lane.split('/').next().and_then(|it| it.rsplit(':').next()).unwrap_or(lane).to_owned()
        };
        let messages = lanes().find(|lane| lane.split(' ').any(|word| word == "am"));
        Self { messages: messages.map(layer), all: lanes().map(layer).collect() }
    }

    /// [Parcels](super::parcels) work on every layer, so they are also for one that is not known.
    /// On shared memory, 1.13 crashes if a worker ends with emulated gets still to answer. 1.22 does
    /// not, and those between are untried.
    pub(super) fn need_parcels(&self, version: Version) -> bool {
        self.messages.as_ref().is_none_or(|layer| layer == "tcp")
            || (self.are_software() && version < (1, 22))
    }

    /// Whether bytes land only while the worker is driven.
    pub(super) fn are_software(&self) -> bool {
        let is_software = |layer: &String| ["tcp", "posix", "sysv", "cma"].contains(&&**layer);
        !self.all.is_empty() && self.all.iter().all(is_software)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_not_known_to_be_safe_is_not_assumed() {
        let tcp = "#  lane[0]:  0:tcp/lo.0 md[0]  -> md[0]/tcp/sysdev[255] am am_bw#0 keepalive\n";
        let posix = "#  lane[0]:  0:posix/memory.0 md[0]  -> md[0]/posix/sysdev[255] seg 42 am\n";
        let card =
            "#  lane[1]:  3:rc_mlx5/mlx5_0:1.0 md[2]  -> md[2]/ib/sysdev[0] rma_bw#0 am_bw#0\n";
        let judge = |lanes: &[&str]| {
            let layers = Layers::parse(&lanes.concat());
            (layers.need_parcels((1, 22)), layers.are_software())
        };
        assert_eq!(judge(&[tcp]), (true, true));
        assert_eq!(judge(&[posix]), (false, true));
        assert!(Layers::parse(posix).need_parcels((1, 13)));
        assert_eq!(judge(&[card, posix]), (false, false));
        assert_eq!(judge(&["# a format to come"]), (true, false));
    }
}
