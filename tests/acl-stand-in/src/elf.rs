//! Finding the kernels in an object.

use object::elf::{FileHeader64, SHT_SYMTAB, STB_GLOBAL, STT_FUNC, STV_HIDDEN};
use object::read::elf::{FileHeader, SectionHeader};
use object::{LittleEndian as LE, read};

const MACHINE: u16 = 0x1029;

/// The record that says which cores a kernel runs on.
const KIND_RECORD: u16 = 1;

/// The names by which kernels can be found. The two halves of a mixed kernel share one.
pub(crate) fn kernel_names(image: &[u8]) -> Result<Vec<String>, String> {
    let malformed = |cause: read::Error| format!("the image is not a little-endian ELF64: {cause}");
    let header = FileHeader64::<LE>::parse(image).map_err(malformed)?;
    header.endian().map_err(malformed)?;
    if header.e_machine(LE) != MACHINE {
        return Err(format!("the image is for machine {:#x}", header.e_machine(LE)));
    }
    let sections = header.sections(LE, image).map_err(malformed)?;
    let symbols = sections.symbols(LE, image, SHT_SYMTAB).map_err(malformed)?;

    let mut names = Vec::new();
    for symbol in symbols.iter() {
        let is_global = symbol.st_bind() == STB_GLOBAL && symbol.st_visibility() != STV_HIDDEN;
        if !is_global || symbol.st_type() != STT_FUNC {
            continue;
        }
        let name = String::from_utf8_lossy(symbols.symbol_name(LE, symbol).map_err(malformed)?);
        let meta = sections.section_by_name(LE, format!(".ascend.meta.{name}").as_bytes());
        if let Some((_, meta)) = meta {
            check_records(meta.data(LE, image).map_err(malformed)?)
                .ok_or_else(|| format!("the records of `{name}` are malformed"))?;
        }
        let whole = ["_mix_aic", "_mix_aiv"].iter().find_map(|half| name.strip_suffix(half));
        names.push(whole.unwrap_or(&name).to_owned());
    }
    Ok(names)
}

fn check_records(mut records: &[u8]) -> Option<()> {
    while !records.is_empty() {
        let (&[a, b, c, d], rest) = records.split_first_chunk()?;
        let value;
        (value, records) = rest.split_at_checked(u16::from_le_bytes([c, d]).into())?;
        if u16::from_le_bytes([a, b]) == KIND_RECORD {
            (1..=5).contains(&u32::from_le_bytes(value.try_into().ok()?)).then_some(())?;
        }
    }
    Some(())
}
