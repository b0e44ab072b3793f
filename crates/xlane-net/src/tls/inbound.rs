//! The records that arrive. They are cut apart here and given to rustls one at a time: left to
//! itself, it would read 4 KiB with each system call, and past the end of a record.

use std::io::BufRead;
use std::ops::Range;
use std::os::fd::BorrowedFd;

use rustls::Connection;
use xlane_core::{Error, Result};

use super::altered;
use super::buffer::Buffer;
use crate::socket::{closed, try_read};

pub(super) const HEADER: usize = 5;
const LONGEST_RECORD: usize = HEADER + (1 << 14) + 256;

/// The length of the record that starts with this header, which counts too.
pub(super) fn record_len(&[.., high, low]: &[u8; HEADER]) -> Result<usize> {
    let len = HEADER + usize::from(u16::from_be_bytes([high, low]));
    if len <= LONGEST_RECORD { Ok(len) } else { Err(altered(format_args!("it has {len} bytes"))) }
}

/// Has rustls check a whole `record`, and act on it.
pub(super) fn open(
    tls: &mut Connection,
    mut record: &[u8],
    refused: fn(String) -> Error,
) -> Result<()> {
    while !record.is_empty() {
        if tls.read_tls(&mut record).map_err(|why| refused(why.to_string()))? == 0 {
            return Err(closed());
        }
    }
    tls.process_new_packets().map(drop).map_err(|why| refused(why.to_string()))
}

#[derive(Default)]
pub(super) struct Inbound {
    buffer: Buffer,
    /// What has come, and rustls has yet to see.
    sealed: Range<usize>,
    /// Reported once the good bytes before it have been taken, and for ever after.
    failure: Option<Error>,
}

impl Inbound {
    pub(super) fn receive(
        &mut self,
        tls: &mut Connection,
        socket: BorrowedFd<'_>,
        len: usize,
        read_ahead: bool,
        drain: &mut dyn FnMut(&[u8]),
    ) -> Result<usize> {
        let (mut taken, mut ran_dry) = (0, false);
        while taken < len && self.failure.is_none() {
            let mut reader = tls.reader();
            if let Ok(plain @ [_, ..]) = reader.fill_buf() {
                let count = plain.len().min(len - taken);
                drain(&plain[..count]);
                reader.consume(count);
                taken += count;
                continue;
            }
            let step = self.needed().and_then(|needed| match needed <= self.sealed.len() {
                true => {
                    let record = &self.buffer[self.sealed.start..][..needed];
                    self.sealed.start += needed;
                    open(tls, record, altered).map(|()| true)
                }
                // The caller has something to act on, and need not wait to hear that it was all.
                false if ran_dry && taken > 0 => Ok(false),
                false => self.fetch(socket, needed, read_ahead).map(|(count, room)| {
                    ran_dry = count < room;
                    count > 0
                }),
            });
            match step {
                Ok(true) => {}
                Ok(false) => break,
                Err(why) => self.failure = Some(why),
            }
        }
        if self.sealed.is_empty() {
            self.sealed = 0..0;
            self.buffer.release();
        }
        self.failure.clone().filter(|_| taken == 0).map_or(Ok(taken), Err)
    }

    /// How long the next record is, as far as is known.
    fn needed(&self) -> Result<usize> {
        self.buffer[self.sealed.clone()].first_chunk().map_or(Ok(HEADER), record_len)
    }

    /// Reads towards a record of `needed` bytes. Gives the bytes read, and the room that they had.
    fn fetch(
        &mut self,
        socket: BorrowedFd<'_>,
        needed: usize,
        read_ahead: bool,
    ) -> Result<(usize, usize)> {
        self.buffer.claim();
        if self.sealed.is_empty() || self.sealed.start + needed > self.buffer.len() {
            self.buffer.copy_within(self.sealed.clone(), 0);
            self.sealed = 0..self.sealed.len();
        }
        let end = if read_ahead { self.buffer.len() } else { self.sealed.start + needed };
        let room = &mut self.buffer[self.sealed.end..end];
        let count = try_read(socket, room)?;
        self.sealed.end += count;
        Ok((count, room.len()))
    }
}
