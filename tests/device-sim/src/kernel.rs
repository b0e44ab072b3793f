//! What a kernel does. No device code is run: its name chooses a behaviour.
//!
//! | Name | Arguments, each a `u64` | Behaviour |
//! | --- | --- | --- |
//! | `noop` | any | Nothing |
//! | `fill` | `to`, `len`, `byte` | Sets `len` bytes |
//! | `copy` | `to`, `from`, `len` | Copies `len` bytes |
//! | `add_u32` | `to`, `count`, `addend` | Adds to each of `count` `u32`s, wrapping |
//! | `count_blocks` | `to` | Writes the number of blocks, as a `u64` |
//! | `spin` | `flag` | Runs until that `u64` is not 0, or it is aborted or times out |
//! | `trap` | any | Fails |
//!
//! A kernel of any other name can be launched, and fails when its turn comes.

use crate::error::require;
use crate::memory::{Access, Span, space};
use crate::stream::{Piece, Task, Transfer};
use crate::{Device, Error, Kind, Result};

/// One launch of a kernel.
#[derive(Debug)]
pub struct Launch<'a> {
    /// The kernel's name.
    pub name: &'a str,
    /// Where it runs.
    pub device: Device,
    /// How many blocks run it.
    pub blocks: u64,
    /// Its arguments, as they would be laid out on the device.
    pub arguments: &'a [u8],
}

impl Launch<'_> {
    /// Checks the arguments, and gives a task that holds the memory that they name.
    pub fn prepare(&self) -> Result<Task> {
        let task = match self.name {
            "noop" => Task::new(|_| Ok(())),
            "fill" => {
                let [to, len, byte] = self.words()?;
                Task::fill(vec![self.span(to, len, Access::Write)?], byte as u8)
            }
            "copy" => {
                let [to, from, len] = self.words()?;
                let to = self.span(to, len, Access::Write)?;
                Task::copy(Transfer(vec![Piece { to, from: self.span(from, len, Access::Read)? }]))
            }
            "add_u32" => {
                let [to, count, addend] = self.words()?;
                add_u32(self.span(to, count.saturating_mul(4), Access::Write)?, addend as u32)
            }
            "count_blocks" => {
                let [to] = self.words()?;
                let (to, blocks) = (self.span(to, 8, Access::Write)?, self.blocks);
                Task::new(move |_| {
                    to.write(0, &blocks.to_le_bytes());
                    Ok(())
                })
            }
            "spin" => {
                let [flag] = self.words()?;
                require!(flag.is_multiple_of(8), Invalid, "{flag:#x} is not aligned to 8 bytes");
                let flag = self.span(flag, 8, Access::Read)?;
                Task::new(move |turn| turn.wait_until(|| flag.update(|_| None) != 0))
            }
            "trap" => fail("the kernel trapped".into()),
            name => fail(format!("the simulation has no behaviour for the kernel `{name}`")),
        };
        Ok(task.failing_as(Kind::KernelFault))
    }

    fn words<const N: usize>(&self) -> Result<[u64; N]> {
        let (name, len) = (self.name, self.arguments.len());
        require!(len == 8 * N, Invalid, "`{name}` takes {} bytes of arguments, not {len}", 8 * N);
        let (words, _) = self.arguments.as_chunks();
        Ok(std::array::from_fn(|index| u64::from_le_bytes(words[index])))
    }

    fn span(&self, address: u64, len: u64, need: Access) -> Result<Span> {
        let span = space().span(self.device, address as usize, len as usize, need)?;
        require!(span.device().is_some(), Invalid, "{address:#x} is an address of the host's");
        Ok(span)
    }
}

fn add_u32(span: Span, addend: u32) -> Task {
    Task::new(move |_| {
        let mut bytes = vec![0; span.size()];
        span.read(0, &mut bytes);
        for element in bytes.as_chunks_mut().0 {
            *element = u32::from_le_bytes(*element).wrapping_add(addend).to_le_bytes();
        }
        span.write(0, &bytes);
        Ok(())
    })
}

fn fail(message: String) -> Task {
    Task::new(move |_| Err(Error::new(Kind::KernelFault, message)))
}
