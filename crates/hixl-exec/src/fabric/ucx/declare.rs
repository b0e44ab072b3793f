//! The macros in which [`sys`](super::sys) is written. Under test, each also says in C what it has
//! assumed, for a compiler to check against UCX's headers.

macro_rules! opaque {
    ($($name:ident,)*) => {$(
        pub(super) enum $name {}

        #[cfg(test)]
        super::headers::spelled!($name => concat!("struct ", stringify!($name)));
    )*};
}

macro_rules! constants {
    ($($name:ident: $type:ty = $value:expr;)*) => {
        $(pub(super) const $name: $type = $value;)*

        #[cfg(test)]
        pub(super) fn constants() -> Vec<String> {
            vec![$(format!("{} == {}", stringify!($name), $name)),*]
        }
    };
}

macro_rules! structs {
    ($($name:ident { $($field:ident: $type:ty),* $(,)? })*) => {
        $(
            #[derive(Default)]
            #[repr(C)]
            pub(super) struct $name {
                $(pub(super) $field: $type,)*
            }

            #[cfg(test)]
            super::headers::spelled!($name => stringify!($name));
        )*

        #[cfg(test)]
        pub(super) fn layouts() -> Vec<String> {
            use super::headers::{field, whole};
            vec![$(
                whole::<$name>(),
                $(field::<$name, $type>(stringify!($field), std::mem::offset_of!($name, $field)),)*
            )*]
        }
    };
}

macro_rules! functions {
    ($($name:ident($($parameter:ty),*) -> $result:ty;)*) => {
        pub(super) struct Api {
            $(pub(super) $name: unsafe extern "C" fn($($parameter),*) -> $result,)*
        }

        impl Api {
            /// # Safety
            ///
            /// `library` is UCX's, and is never closed.
            pub(super) unsafe fn find_in(
                library: &libloading::os::unix::Library,
            ) -> Result<Self, libloading::Error> {
                // SAFETY: a test checks each type against UCX's headers.
                unsafe { Ok(Self { $($name: *library.get(stringify!($name))?,)* }) }
            }
        }

        #[cfg(test)]
        pub(super) fn signatures() -> Vec<String> {
            use super::headers::{Spelled, signature};
            vec![$(signature::<$result>(stringify!($name), &[$(<$parameter>::in_c()),*])),*]
        }
    };
}

pub(super) use {constants, functions, opaque, structs};
