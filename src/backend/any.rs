use std::{ops::Deref, sync::Arc};

use super::{Backend, Trains, cpu::Cpu, reference::Reference, wgpu::Gpu};

/// An engine's back end. Making a trait object links all of its methods, so each is made only where it is
/// wanted. A page that only searches on the CPU then downloads no optimizer and no shader.
pub(crate) struct AnyBackend {
    erased: Arc<dyn Backend>,
    typed: Typed,
}

macro_rules! back_ends {
    ($($(#[$condition:meta])* $name:ident: $type:ty,)*) => {
        enum Typed {
            $($(#[$condition])* $name(Arc<$type>),)*
        }

        $($(#[$condition])* impl From<Arc<$type>> for AnyBackend {
            fn from(backend: Arc<$type>) -> Self {
                Self { erased: backend.clone(), typed: Typed::$name(backend) }
            }
        })*

        impl AnyBackend {
            pub fn trains(&self) -> Arc<dyn Trains> {
                match &self.typed {
                    $($(#[$condition])* Typed::$name(backend) => backend.clone(),)*
                }
            }
        }
    };
}

back_ends! {
    Cpu: Cpu,
    Reference: Reference,
    Wgpu: Gpu,
    #[cfg(feature = "cudarc")]
    Cuda: super::cuda::Cuda,
}

impl Deref for AnyBackend {
    type Target = Arc<dyn Backend>;

    fn deref(&self) -> &Self::Target {
        &self.erased
    }
}
