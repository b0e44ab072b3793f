//! Finding the kernels in an ELF object, for the host or for Ascend.

use std::fmt::Display;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, Sym64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, SectionTable, Sym};
use xlane_core::{Error, ErrorKind, Result};

use super::{Cores, KernelInfo, Target, add};
use crate::{host, invalid};

/// What `export_kernel!` puts before a kernel's name.
pub(crate) const HOST_SYMBOL_PREFIX: &str = "xlane_kernel_";

const EM_ASCEND: u16 = 0x1029;
/// The record, in a kernel's `.ascend.meta` section, that says which cores it runs on.
const KIND_RECORD: u16 = 1;

type Header = FileHeader64<LE>;

struct Elf<'a> {
    bytes: &'a [u8],
    sections: SectionTable<'a, Header>,
}

fn damaged(cause: impl Display) -> Error {
    invalid(format_args!("the ELF object is truncated or damaged: {cause}"))
}

pub(super) fn inspect(bytes: &[u8]) -> Result<(Target, Vec<KernelInfo>)> {
    if let [0x7f, b'E', b'L', b'F', class, order, ..] = *bytes
        && (class, order) != (elf::ELFCLASS64, elf::ELFDATA2LSB)
    {
        let message = "the object is for a machine that is not 64-bit and little-endian";
        return Err(Error::new(ErrorKind::Unsupported, message));
    }
    let header = Header::parse(bytes).map_err(damaged)?;
    let target = target(header)?;
    let sections = header.sections(LE, bytes).map_err(damaged)?;
    // A loader maps what the headers promise, and faults on the part that is not there.
    for section in sections.iter() {
        section.data(LE, bytes).map_err(damaged)?;
    }
    for segment in header.program_headers(LE, bytes).map_err(damaged)? {
        segment.data(LE, bytes).map_err(|()| damaged("a segment reaches past its end"))?;
    }
    let elf = Elf { bytes, sections };
    let kernels = if target == Target::Ascend { elf.ascend_kernels() } else { elf.host_kernels() };
    Ok((target, kernels?))
}

fn target(header: &Header) -> Result<Target> {
    let target = match header.e_machine(LE) {
        EM_ASCEND => return Ok(Target::Ascend),
        elf::EM_X86_64 => Target::HostX86_64,
        elf::EM_AARCH64 => Target::HostAarch64,
        machine => {
            let message = format_args!(
                "the object is for machine {machine:#x}, and not for x86-64, aarch64 or Ascend \
                 ({EM_ASCEND:#x}); a CUDA kernel must be PTX"
            );
            return Err(Error::new(ErrorKind::Unsupported, message));
        }
    };
    if header.e_type(LE) != elf::ET_DYN {
        return Err(invalid(format_args!("an object for {target} must be a shared object")));
    }
    Ok(target)
}

impl<'a> Elf<'a> {
    /// Calls `visit` for each symbol of `kind` that the `table` defines and makes visible.
    fn for_each_global(
        &self,
        (table, kind): (u32, u8),
        mut visit: impl FnMut(&str, &Sym64<LE>) -> Result<()>,
    ) -> Result<()> {
        let symbols = self.sections.symbols(LE, self.bytes, table).map_err(damaged)?;
        for symbol in symbols.iter() {
            if (symbol.st_bind(), symbol.st_type()) == (elf::STB_GLOBAL, kind)
                && symbol.st_visibility() != elf::STV_HIDDEN
                && !symbol.is_undefined(LE)
            {
                let name = symbols.symbol_name(LE, symbol).map_err(damaged)?;
                visit(&String::from_utf8_lossy(name), symbol)?;
            }
        }
        Ok(())
    }

    fn host_kernels(&self) -> Result<Vec<KernelInfo>> {
        let mut found = Vec::new();
        self.for_each_global((elf::SHT_DYNSYM, elf::STT_OBJECT), |symbol_name, symbol| {
            let Some(name) = symbol_name.strip_prefix(HOST_SYMBOL_PREFIX) else { return Ok(()) };
            let misplaced = || damaged(format_args!("kernel {name:?} lies outside its section"));
            let [interface, argument_size] = self.first_words(symbol).ok_or_else(misplaced)?;
            if interface != host::INTERFACE {
                let message = format_args!(
                    "kernel {name:?} has version {interface} of the host kernel interface and this \
                     process has version {}; compile it again",
                    host::INTERFACE
                );
                return Err(Error::new(ErrorKind::VersionMismatch, message));
            }
            add(&mut found, name, Cores::Any, Some(argument_size.into()))
        })?;
        Ok(found)
    }

    fn first_words(&self, symbol: &Sym64<LE>) -> Option<[u32; 2]> {
        let section = self.sections.iter().as_slice().get(usize::from(symbol.st_shndx(LE)))?;
        let offset = symbol.st_value(LE).checked_sub(section.sh_addr(LE))?;
        let (words, _) = section.data(LE, self.bytes).ok()?.get(offset as usize..)?.as_chunks();
        words.first_chunk().map(|words| words.map(u32::from_le_bytes))
    }

    fn ascend_kernels(&self) -> Result<Vec<KernelInfo>> {
        let mut found: Vec<KernelInfo> = Vec::new();
        self.for_each_global((elf::SHT_SYMTAB, elf::STT_FUNC), |name, _| {
            let cores = self.cores(name)?;
            // The two halves of a mixed kernel are found by the name that they share.
            match ["_mix_aic", "_mix_aiv"].iter().find_map(|half| name.strip_suffix(half)) {
                Some(whole) if found.iter().any(|kernel| kernel.name == whole) => Ok(()),
                Some(whole) => add(&mut found, whole, Cores::Mixed, None),
                None => add(&mut found, name, cores, None),
            }
        })?;
        Ok(found)
    }

    fn cores(&self, name: &str) -> Result<Cores> {
        let meta = self.sections.section_by_name(LE, format!(".ascend.meta.{name}").as_bytes());
        let records = meta.map_or(Ok(&[][..]), |(_, meta)| meta.data(LE, self.bytes));
        cores_in(records.map_err(damaged)?)
            .ok_or_else(|| damaged(format_args!("the records of kernel {name:?} are malformed")))
    }
}

/// Reads records of a 16-bit type, a 16-bit length and a value.
fn cores_in(mut records: &[u8]) -> Option<Cores> {
    while !records.is_empty() {
        let (&[a, b, c, d], rest) = records.split_first_chunk()?;
        let value;
        (value, records) = rest.split_at_checked(u16::from_le_bytes([c, d]).into())?;
        if u16::from_le_bytes([a, b]) == KIND_RECORD {
            return Some(match u32::from_le_bytes(value.try_into().ok()?) {
                2 => Cores::Cube,
                3 => Cores::Vector,
                4 | 5 => Cores::Mixed,
                _ => Cores::Any,
            });
        }
    }
    Some(Cores::Any)
}
