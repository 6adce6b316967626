//! The same work over iceoryx2, at its best: fixed-size samples aligned to 64 bytes and filled in
//! place, one port on each side, no history, and both sides polling without ever sleeping.

use std::path::Path;
use std::process::Child;
use std::time::Instant;

use iceoryx2::prelude::*;
use iceoryx2::service::port_factory::publish_subscribe::PortFactory;

use crate::flow::{Buffer, PATIENCE};

type Service<const LEN: usize> = PortFactory<ipc::Service, [u8; LEN], ()>;

fn open<const LEN: usize>(folder: &Path, depth: usize) -> (Node<ipc::Service>, Service<LEN>) {
    set_log_level(LogLevel::Error);
    let mut config = Config::default();
    let root = iceoryx2::prelude::Path::new(folder.as_os_str().as_encoded_bytes()).unwrap();
    config.global.set_root_path(&root);
    let node = NodeBuilder::new()
        .config(&config)
        .signal_handling_mode(SignalHandlingMode::Disabled)
        .create()
        .unwrap();
    let service = node
        .service_builder(&"records".try_into().unwrap())
        .publish_subscribe::<[u8; LEN]>()
        .payload_alignment(Alignment::new(64).unwrap())
        .max_publishers(1)
        .max_subscribers(1)
        .history_size(0)
        .subscriber_max_buffer_size(depth)
        .subscriber_max_borrowed_samples(1)
        .enable_safe_overflow(false)
        .open_or_create()
        .unwrap();
    (node, service)
}

/// Calls `pause` before the first record and after the last.
pub fn write<const LEN: usize>(folder: &Path, depth: usize, count: u64, pause: impl Fn()) {
    let (_node, service) = open::<LEN>(folder, depth);
    let publisher = service
        .publisher_builder()
        .max_loaned_samples(1)
        .backpressure_strategy(BackpressureStrategy::RetryUntilDelivered)
        .set_backpressure_handler(|_| iceoryx2::port::BackpressureAction::Retry)
        .create()
        .unwrap();
    pause();
    let mut buffer = Buffer::new();
    for number in 0..count {
        let mut sample = publisher.loan_uninit().unwrap();
        let source = buffer.numbered(number, LEN).as_ptr();
        // SAFETY: both hold `LEN` bytes, and the copy initialises them all.
        let sample = unsafe {
            sample.payload_mut().as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(source, LEN);
            sample.assume_init()
        };
        sample.send().unwrap();
    }
    pause();
}

/// Calls `spawn` to start the writer, releases it from its first pause, and calls `each` with the
/// number of every record.
pub fn read<const LEN: usize>(
    folder: &Path,
    depth: usize,
    count: u64,
    spawn: impl FnOnce() -> Child,
    mut each: impl FnMut(u64),
) -> Child {
    let (_node, service) = open::<LEN>(folder, depth);
    let subscriber = service.subscriber_builder().create().unwrap();
    let mut writer = spawn();
    // Until the subscriber has seen the publisher, a full queue drops samples.
    assert!(!subscriber.has_samples().unwrap());
    crate::ring::release(&mut writer);
    let mut buffer = Buffer::new();
    let (mut seen, mut polls, begun) = (0, 0u64, Instant::now());
    while seen < count {
        if let Some(sample) = subscriber.receive().unwrap() {
            each(buffer.receive(sample.payload()));
            seen += 1;
        } else {
            polls += 1;
            assert!(polls % (1 << 20) != 0 || begun.elapsed() < PATIENCE, "the writer stopped");
        }
    }
    writer
}
