//! What a suspension reaches at each level, on the host.

use std::sync::Arc;
use std::time::Duration;

use xlane_core::{CopyRange, Device, YieldPoint};
use xlane_device::accelerator::LaunchConfig;
use xlane_device::host::{Host, HostMemory, Unit};
use xqueue_preempt::{Command, ErrorKind, Level, Stream, Window, XQueue};

use crate::support::*;

#[test]
fn level_1_runs_out_its_window_and_level_2_only_what_has_started() {
    for (level, ran) in [(Level::One, &[2, 3][..]), (Level::Two, &[])] {
        let (queue, trace) = (queue_over(host_stream(), level, 3), Trace::default());
        let (spinner, running) = Spinner::start(&queue);
        (2..=5).for_each(|mark| _ = submit(&queue, trace.mark(mark)));
        queue.suspend(patiently()).unwrap();
        spinner.await_lap();
        spinner.release();
        queue.wait(running, patiently()).unwrap();
        eventually(|| trace.marks().len() >= ran.len());
        dawdle();
        assert_eq!(trace.marks(), ran);
        queue.close(patiently()).unwrap();
        assert_eq!(trace.marks(), [2, 3, 4, 5]);
    }
}

#[test]
fn level_3_parks_the_running_command_and_continues_it() {
    let queue = queue_over(host_stream(), Level::Three, 3);
    let (spinner, _) = Spinner::start(&queue);
    for _ in 0..3 {
        queue.suspend(patiently()).unwrap();
        spinner.assert_paused();
        queue.resume();
        spinner.await_lap();
    }
    spinner.release();
    assert_eq!((queue.wait_all(patiently()), spinner.starts()), (Ok(()), 1));
}

#[test]
fn level_3_parks_every_block_of_a_kernel() {
    let (queue, trace) =
        (queue_over(Unit::new().create_stream().unwrap(), Level::Three, 3), Trace::default());
    let its_trace = trace.clone();
    let kernel = Host::new().launch(&LaunchConfig::new(4), move |block| {
        for step in 0..200 {
            block.pass()?;
            its_trace.push(u64::from(block.index()) * 200 + step);
            std::thread::sleep(Duration::from_micros(20));
        }
        Ok(())
    });
    submit(&queue, kernel.unwrap());
    eventually(|| !trace.marks().is_empty());
    queue.suspend(patiently()).unwrap();
    let before = trace.marks().len();
    dawdle();
    assert!(trace.marks().len() <= before + 4);
    queue.close(patiently()).unwrap();
    let mut marks = trace.marks();
    marks.sort_unstable();
    assert!(marks.into_iter().eq(0..800));
}

#[test]
fn level_3_parks_a_copy_between_its_chunks() {
    let (queue, len) = (queue_over(host_stream(), Level::Three, 3), 4 << 20);
    let src = Arc::new(HostMemory::from_buffer(vec![7; len as usize]));
    let dst = Arc::new(HostMemory::private(len).unwrap());
    // Far more than could be copied before the test is over.
    let endless = vec![CopyRange { src: 0, dst: 0, len }; 1 << 20];
    submit(&queue, Command::copy(src, dst.clone(), endless).unwrap());
    let is_blank = || dst.view().to_vec().iter().all(|&byte| byte == 0);
    eventually(|| !is_blank());
    queue.suspend(patiently()).unwrap();
    eventually(|| {
        dst.view_mut().unwrap().fill(0);
        dawdle();
        is_blank()
    });
    queue.resume();
    eventually(|| !is_blank());
    queue.abort(patiently()).unwrap();
}

#[test]
fn a_record_that_was_recalled_is_not_complete_until_it_runs() {
    let (queue, event) =
        (queue_over(host_stream(), Level::Two, 3), Host::new().create_event().unwrap());
    let (spinner, running) = Spinner::start(&queue);
    submit(&queue, Command::record(event.clone()));
    queue.suspend(patiently()).unwrap();
    spinner.release();
    queue.wait(running, patiently()).unwrap();
    assert_error(event.wait(briefly()), ErrorKind::Timeout, "pending");
    queue.resume();
    event.wait(patiently()).unwrap();
}

#[test]
fn the_adaptive_window_follows_the_commands() {
    let window = Window::Adaptive { delay: Duration::from_secs(1) };
    let queue = XQueue::builder().level(Level::One).window(window).wrap(host_stream()).unwrap();
    eventually(|| {
        (0..100).for_each(|_| _ = submit(&queue, Command::host_function(|| ())));
        queue.wait_all(patiently()).is_ok() && queue.threshold() > 1000
    });
    (0..4).for_each(|_| {
        submit(&queue, Command::host_function(|| std::thread::sleep(Duration::from_millis(20))));
        queue.wait_all(patiently()).unwrap();
    });
    assert!(queue.threshold() < 100);
}
