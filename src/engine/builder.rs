use std::sync::Arc;

use super::{Device, Engine, Handles, Inner};
use crate::{
    Error, Result,
    backend::{
        cpu::{Cpu, InstructionSet},
        wgpu::{Gpu, adapter},
    },
    data::BackendKind,
    plan::{Limits, Profile},
};

/// Chooses an [`Engine`]. With nothing set, it builds [`Engine::auto_async`]'s.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct EngineBuilder {
    choice: Choice,
    limits: Option<wgpu::Limits>,
    features: wgpu::Features,
    profile: Option<Profile>,
    instruction_set: Option<InstructionSet>,
}

#[derive(Clone, Copy, Debug, Default)]
enum Choice {
    #[default]
    FromEnvironment,
    Best,
    Named(BackendKind),
}

impl EngineBuilder {
    /// Insists on one back end or, given `None`, takes the best whatever `WGFUSE_BACKEND` says.
    pub fn backend(self, kind: impl Into<Option<BackendKind>>) -> Self {
        Self { choice: kind.into().map_or(Choice::Best, Choice::Named), ..self }
    }

    /// Opens the device with these limits instead of the adapter's best. Every back end then cuts
    /// its work to fit them, so small limits test on small data what large data will do.
    pub fn limits(self, limits: wgpu::Limits) -> Self {
        Self { limits: Some(limits), ..self }
    }

    /// Opens the device with these features, for the caller's own shaders: wgfuse needs none. A
    /// hardware adapter that lacks one is passed over, and one that was named is an error.
    pub fn features(self, features: wgpu::Features) -> Self {
        Self { features, ..self }
    }

    /// Tunes for this kind of device. The default follows the adapter, and on the caller's own
    /// device is [`Profile::Hardware`].
    pub fn profile(self, profile: Profile) -> Self {
        Self { profile: Some(profile), ..self }
    }

    /// Has the CPU use this instruction set instead of its best.
    pub fn instruction_set(self, set: InstructionSet) -> Self {
        Self { instruction_set: Some(set), ..self }
    }

    /// Builds the engine.
    ///
    /// # Errors
    /// [`Error::Unavailable`] if something that was named is missing: there is no quiet fallback.
    #[cfg(not(target_family = "wasm"))]
    pub fn build(self) -> Result<Engine> {
        pollster::block_on(self.build_async())
    }

    /// As `build`, without blocking.
    ///
    /// # Errors
    /// As `build`.
    pub async fn build_async(self) -> Result<Engine> {
        match self.named_backend()? {
            Some(BackendKind::Cpu) => self.cpu(),
            Some(BackendKind::Reference) => Ok(Engine::on_reference(self.limits_or(Limits::HOST)?)),
            Some(BackendKind::Wgpu) => self.open(&adapter::choose().await?, true).await,
            Some(BackendKind::Cuda) => self.open_cuda(true),
            None if adapter::wanted_name().is_some() => {
                self.open(&adapter::choose().await?, true).await
            }
            None => {
                let api = std::env::var("WGPU_BACKEND").unwrap_or_default();
                if api.is_empty()
                    && self.features.is_empty()
                    && let Ok(engine) = self.open_cuda(false)
                {
                    return Ok(engine);
                }
                let adapters = adapter::list().await;
                if adapters.is_empty() && !api.is_empty() {
                    let problem = format!("WGPU_BACKEND is {api:?}, which has no adapter here");
                    return Err(Error::Unavailable(problem));
                }
                for found in adapters {
                    if Profile::from(&found.get_info()) == Profile::Hardware
                        && let Ok(engine) = self.open(&found, false).await
                    {
                        return Ok(engine);
                    }
                }
                self.cpu()
            }
        }
    }

    /// Builds a wgpu engine on the caller's device.
    ///
    /// # Errors
    /// As [`Engine::from_wgpu`]; and [`Error::Setting`] if another back end or limits were set.
    pub fn build_on(self, device: &wgpu::Device, queue: &wgpu::Queue) -> Result<Engine> {
        if matches!(self.choice, Choice::Named(kind) if kind != BackendKind::Wgpu) {
            return Err(Error::setting("backend", "must be wgpu on the caller's device"));
        }
        if self.limits.is_some() || !self.features.is_empty() {
            return Err(Error::setting(
                "limits",
                "and features cannot be set on the caller's device",
            ));
        }
        let handles = (device.clone(), queue.clone());
        self.on_device(handles, "the caller's device".into(), Profile::Hardware, true)
    }

    fn named_backend(&self) -> Result<Option<BackendKind>> {
        match self.choice {
            Choice::Named(kind) => Ok(Some(kind)),
            Choice::Best => Ok(None),
            Choice::FromEnvironment => {
                let name = std::env::var_os("WGFUSE_BACKEND").unwrap_or_default();
                let auto = name.is_empty() || name.eq_ignore_ascii_case("auto");
                let kind = (!auto).then(|| name.to_string_lossy().parse()).transpose();
                kind.map_err(|error| match error {
                    Error::Setting { problem, .. } => Error::setting("WGFUSE_BACKEND", problem),
                    other => other,
                })
            }
        }
    }

    #[cfg(not(feature = "cuda"))]
    fn open_cuda(&self, _named: bool) -> Result<Engine> {
        Err(Error::Unavailable("this build lacks the cuda feature".into()))
    }

    pub(super) fn limits_or(&self, default: Limits) -> Result<Limits> {
        self.limits.as_ref().map_or(Ok(default), adapter::planning_limits)
    }

    /// The CPU that takes the searches which are routed away from a device.
    pub(super) fn beside_a_device(&self) -> Result<Engine> {
        Self { limits: None, ..self.clone() }.cpu()
    }

    fn cpu(&self) -> Result<Engine> {
        let wanted = |set| self.instruction_set.is_none_or(|wanted| wanted == set);
        let Some((set, level)) = InstructionSet::levels().into_iter().find(|&(set, _)| wanted(set))
        else {
            let sets = InstructionSet::available();
            return Err(Error::Unavailable(format!(
                "this CPU's instruction sets are only {sets:?}"
            )));
        };
        Ok(Engine::on_cpu(set, Cpu { level, limits: self.limits_or(Limits::HOST)? }))
    }

    async fn open(&self, found: &wgpu::Adapter, named: bool) -> Result<Engine> {
        let limits = self.limits.clone().unwrap_or_else(|| found.limits());
        let handles = adapter::open(found, limits, self.features).await?;
        let info = found.get_info();
        let profile = Profile::from(&info);
        let parts = [info.name, info.backend.to_string(), info.driver_info];
        let name = parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(", ");
        self.on_device(handles, name, profile, named)
    }

    fn on_device(
        &self,
        handles: (wgpu::Device, wgpu::Queue),
        name: String,
        default_profile: Profile,
        named: bool,
    ) -> Result<Engine> {
        let (profile, (device, queue)) = (self.profile.unwrap_or(default_profile), handles.clone());
        let limits = adapter::usable(&device.limits())?;
        let backend = Arc::new(Gpu::new(device, queue, limits, profile));
        let (handles, host) = (Handles::Wgpu(handles.0, handles.1), self.beside_a_device()?);
        let device = Some(Device { handles, profile, named, host });
        Ok(Engine(Arc::new(Inner { backend, kind: BackendKind::Wgpu, name, device })))
    }
}
