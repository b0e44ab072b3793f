//! Hand-made kernel objects. They have symbols and records, but no code.

const HEADER_SIZE: usize = 64;
const SYMBOL_SIZE: usize = 24;
/// The room that each kernel has in `.text`.
const CODE_SIZE: usize = 64;

const PROGBITS: u32 = 1;
const SYMTAB: u32 = 2;
const STRTAB: u32 = 3;
const NOTE: u32 = 7;

/// The indices of the sections that others refer to.
const TEXT: u16 = 1;
const NAMES: u16 = 2;

/// Joins integers as little-endian bytes.
macro_rules! bytes {
    ($($field:expr),*) => { [$(&$field.to_le_bytes()[..]),*].concat() };
}

/// Builds an ELF object for an Ascend device. A kernel's name chooses what the stand-in does when
/// it is launched: see [`device_sim::kernel`].
#[derive(Clone, Debug)]
#[must_use]
pub struct KernelObject {
    machine: u16,
    symbols: Vec<Symbol>,
}

#[derive(Clone, Debug)]
struct Symbol {
    name: String,
    kind: Option<u32>,
    is_hidden: bool,
}

impl KernelObject {
    /// An object with a vector kernel for each of `names`.
    pub fn new(names: &[&str]) -> Self {
        let empty = Self { machine: 0x1029, symbols: Vec::new() };
        names.iter().fold(empty, |object, name| object.kernel(name, Some(3)))
    }

    /// Adds a kernel. Its `kind` is 1 for AI Core, 2 for cube, 3 for vector, and 4 or 5 for mixed;
    /// with none, it has no section of records.
    pub fn kernel(mut self, name: &str, kind: Option<u32>) -> Self {
        self.symbols.push(Symbol { name: name.into(), kind, is_hidden: false });
        self
    }

    /// Adds a hidden function, which is no kernel.
    pub fn hidden(mut self, name: &str) -> Self {
        self.symbols.push(Symbol { name: name.into(), kind: None, is_hidden: true });
        self
    }

    /// Claims to be for another machine.
    pub fn machine(self, machine: u16) -> Self {
        Self { machine, ..self }
    }

    /// The bytes of the object.
    pub fn build(&self) -> Vec<u8> {
        let mut names = vec![0];
        let mut intern = |name: &str| {
            let offset = names.len() as u32;
            names.extend(name.bytes().chain([0]));
            offset
        };

        let mut table = vec![0; SYMBOL_SIZE];
        let mut sections = Vec::new();
        for (index, Symbol { name, kind, is_hidden }) in self.symbols.iter().enumerate() {
            let (global_function, visibility) = (0x12_u8, 2 * u8::from(*is_hidden));
            let (address, size) = ((index * CODE_SIZE) as u64, CODE_SIZE as u64);
            table.extend(bytes![intern(name), global_function, visibility, TEXT, address, size]);
            if let Some(kind) = kind {
                let name = intern(&format!(".ascend.meta.{name}"));
                sections.push((name, NOTE, bytes![1_u16, 4_u16, kind]));
            }
        }
        let [text, strtab, symtab] = [".text", ".strtab", ".symtab"].map(intern);
        let code = vec![0; self.symbols.len() * CODE_SIZE];
        let fixed = [(text, PROGBITS, code), (strtab, STRTAB, names), (symtab, SYMTAB, table)];
        self.lay_out(fixed.into_iter().chain(sections))
    }

    fn lay_out(&self, sections: impl Iterator<Item = (u32, u32, Vec<u8>)>) -> Vec<u8> {
        let (mut contents, mut headers) = (Vec::new(), vec![0; HEADER_SIZE]);
        for (name, kind, data) in sections {
            let (offset, size) = ((HEADER_SIZE + contents.len()) as u64, data.len() as u64);
            let (flags, link, first_global, entry_size): (u64, u32, u32, u64) = match kind {
                PROGBITS => (6, 0, 0, 0),
                SYMTAB => (0, NAMES.into(), 1, SYMBOL_SIZE as u64),
                _ => (0, 0, 0, 0),
            };
            headers.extend(bytes![name, kind, flags, 0_u64, offset, size]);
            headers.extend(bytes![link, first_global, 4_u64, entry_size]);
            contents.extend(data);
            contents.resize(contents.len().next_multiple_of(8), 0);
        }
        let (executable, version) = (2_u16, 1_u32);
        let (headers_at, count) = (HEADER_SIZE + contents.len(), headers.len() / HEADER_SIZE);
        [
            b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec(),
            bytes![executable, self.machine, version, 0_u64, 0_u64, headers_at as u64, 0_u32],
            bytes![HEADER_SIZE as u16, 0_u16, 0_u16, HEADER_SIZE as u16, count as u16, NAMES],
            contents,
            headers,
        ]
        .concat()
    }
}
