//! Structs that are defined once, in Rust, and declared from that in WGSL and in CUDA.

use std::fmt::Write;

use bytemuck::Pod;

/// Defines a `#[repr(C)]` struct with public fields, and its [`Layout`].
///
/// Two forms are for CUDA alone. `field: u64 as "float*"` gives a field another type there, and
/// `struct Child: Parent` inherits the fields of `Parent`, which Rust reaches through `base`.
macro_rules! layout {
    ($(
        $(#[$meta:meta])*
        $vis:vis struct $name:ident $(: $base:ident)? {
            $($(#[$doc:meta])* $field:ident: $type:ty $(as $cuda:literal)?,)*
        }
    )*) => {$(
        $(#[$meta])*
        #[derive(Clone, Copy)]
        #[repr(C)]
        $vis struct $name {
            $(pub base: $base,)?
            $($(#[$doc])* pub $field: $type,)*
        }

        impl $crate::shader::Shared for $name {
            const LAYOUT: &$crate::shader::Layout = &$crate::shader::Layout {
                name: stringify!($name),
                members: &[$($crate::shader::Member {
                    name: stringify!($field),
                    kind: <$type as $crate::shader::Field>::TYPE,
                    offset: std::mem::offset_of!($name, $field),
                    #[cfg(all(test, feature = "cudarc"))]
                    in_cuda: concat!($($cuda)?),
                },)*],
                #[cfg(test)]
                bytes: size_of::<$name>(),
                #[cfg(all(test, feature = "cudarc"))]
                base: stringify!($($base)?),
            };
        }
    )*};
}
pub(crate) use layout;

/// A struct that [`layout!`] defined.
pub(crate) trait Shared: Copy {
    const LAYOUT: &Layout;
    const WORDS: usize = size_of::<Self>() / 4;

    /// Reads one from the start of `words`.
    fn from_words(words: &[u32]) -> Self
    where
        Self: Pod,
    {
        bytemuck::pod_read_unaligned(bytemuck::cast_slice(&words[..Self::WORDS]))
    }

    fn words(&self) -> &[u32]
    where
        Self: Pod,
    {
        bytemuck::cast_slice(std::slice::from_ref(self))
    }
}

pub(crate) struct Layout {
    pub name: &'static str,
    pub members: &'static [Member],
    #[cfg(test)]
    pub bytes: usize,
    /// Empty for none.
    #[cfg(all(test, feature = "cudarc"))]
    pub base: &'static str,
}

pub(crate) struct Member {
    pub name: &'static str,
    pub kind: Type,
    pub offset: usize,
    /// Empty unless it has another type there.
    #[cfg(all(test, feature = "cudarc"))]
    pub in_cuda: &'static str,
}

pub(crate) enum Type {
    /// By its name in Rust, which for 32 bits is also WGSL's.
    Scalar(&'static str),
    Array(&'static Type, usize),
}

pub(crate) trait Field {
    const TYPE: Type;
}

macro_rules! scalars {
    ($($type:ty)*) => {$(
        impl Field for $type {
            const TYPE: Type = Type::Scalar(stringify!($type));
        }
    )*};
}
scalars!(u8 u32 u64 f32);

impl<T: Field, const N: usize> Field for [T; N] {
    const TYPE: Type = Type::Array(&T::TYPE, N);
}

impl Type {
    fn wgsl(&self) -> String {
        match self {
            Self::Scalar(name) => (*name).into(),
            Self::Array(element, len) => format!("array<{}, {len}>", element.wgsl()),
        }
    }

    /// An expression for the value that starts at `table[at + word]`.
    fn wgsl_load(&self, word: usize) -> String {
        match self {
            Self::Scalar(name) => format!("bitcast<{name}>(table[at + {word}])"),
            Self::Array(element, len) => {
                let elements = Vec::from_iter((word..word + len).map(|at| element.wgsl_load(at)));
                format!("array({})", elements.join(", "))
            }
        }
    }
}

impl Layout {
    /// Declares the struct.
    pub fn wgsl(&self) -> String {
        let mut source = format!("struct {} {{ ", self.name);
        for Member { name, kind, .. } in self.members {
            _ = write!(source, "{name}: {}, ", kind.wgsl());
        }
        source + "}\n"
    }

    /// Declares the struct, and `load_{noun}(at)`, which reads one from an array of words, `table`.
    pub fn wgsl_with_load(&self, noun: &str) -> String {
        let name = self.name;
        let mut source =
            self.wgsl() + &format!("fn load_{noun}(at: u32) -> {name} {{ return {name}(");
        for Member { kind, offset, .. } in self.members {
            _ = write!(source, "{}, ", kind.wgsl_load(offset / 4));
        }
        source + "); }\n"
    }

    /// Declares `store_{noun}(at, value)`, which writes a struct of scalars to `table`.
    pub fn wgsl_store(&self, noun: &str) -> String {
        let mut source = format!("fn store_{noun}(at: u32, value: {}) {{ ", self.name);
        for Member { name, offset, .. } in self.members {
            _ = write!(source, "table[at + {}] = bitcast<u32>(value.{name}); ", offset / 4);
        }
        source + "}\n"
    }
}
