use std::{path::PathBuf, sync::Arc};

use super::{Device, Engine, Handles};
use crate::{
    Error, Result,
    backend::{
        cpu::{Cpu, InstructionSet},
        wgpu::{Gpu, adapter},
    },
    hardware::{BackendKind, Limits, ProductKernel, Profile},
    plan::search::Rates,
};

/// Chooses an [`Engine`]. With nothing set, it builds [`Engine::auto_async`]'s.
///
/// ```
/// use wgfuse::{BackendKind, Engine, wgpu};
///
/// // The real shaders at a browser's limits, or an error: what a test wants.
/// match Engine::builder().backend(BackendKind::Wgpu).limits(wgpu::Limits::default()).build() {
///     Ok(engine) => assert_eq!(engine.backend(), BackendKind::Wgpu),
///     Err(error) => println!("no adapter: {error}"),
/// }
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct EngineBuilder {
    choice: Choice,
    limits: Option<wgpu::Limits>,
    features: wgpu::Features,
    adapter: Option<wgpu::AdapterInfo>,
    profile: Option<Profile>,
    product: Option<ProductKernel>,
    packed_screen: Option<bool>,
    cache_folder: Option<PathBuf>,
    instruction_set: Option<InstructionSet>,
    #[cfg(feature = "cudarc")]
    pub(super) card: usize,
}

#[derive(Clone, Copy, Debug, Default)]
enum Choice {
    #[default]
    FromEnvironment,
    Best,
    Named(BackendKind),
    Preferred(BackendKind),
}

impl EngineBuilder {
    /// Insists on one back end or, given `None`, takes the best whatever `WGFUSE_BACKEND` says.
    pub fn backend(self, kind: impl Into<Option<BackendKind>>) -> Self {
        Self { choice: kind.into().map_or(Choice::Best, Choice::Named), ..self }
    }

    /// Takes this back end if [`Engine::auto_async`] could, and otherwise the CPU. So for wgpu it
    /// takes a hardware adapter or the one that `WGPU_ADAPTER_NAME` names, and never CUDA, whichever
    /// features other crates turn on.
    ///
    /// A back end named in `WGFUSE_BACKEND` overrides it. Of this and [`Self::backend`], the later
    /// call counts.
    pub fn prefer(self, kind: BackendKind) -> Self {
        Self { choice: Choice::Preferred(kind), ..self }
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

    /// Tells [`Self::build_on`] what the caller's device is, so that the kernels suit it and a cache
    /// can be kept for it. Otherwise it is taken for a real GPU.
    pub fn adapter_info(self, info: wgpu::AdapterInfo) -> Self {
        Self { adapter: Some(info), ..self }
    }

    /// Takes the kernels for this kind of device, whatever the adapter is.
    pub fn profile(self, profile: Profile) -> Self {
        Self { profile: Some(profile), ..self }
    }

    /// Has wgpu score with this variant, whatever the default or a saved tuning says.
    pub fn product_kernel(self, kernel: ProductKernel) -> Self {
        Self { product: Some(kernel), ..self }
    }

    /// Says whether wgpu may [screen](crate::DictionaryBuilder::screen) more than eight rows, whatever
    /// the default or a saved tuning says. That pays on a GPU with an instruction for the dot product of
    /// four bytes. A browser that lacks WGSL's `dot4I8Packed` does without.
    pub fn packed_screen(self, is_used: bool) -> Self {
        Self { packed_screen: Some(is_used), ..self }
    }

    /// Keeps wgpu's [tuning](Engine::tune) in a folder and, on Vulkan, its compiled pipelines. Files
    /// that are damaged, or of another adapter or driver, are ignored. Drivers trust what they are
    /// given, so no one else should be able to write there.
    ///
    /// The default is `WGFUSE_CACHE`, or else that nothing is kept. The caller's own device needs
    /// [`Self::adapter_info`] and, for the pipelines, `Features::PIPELINE_CACHE`.
    #[cfg(all(feature = "io", not(target_family = "wasm")))]
    pub fn cache_folder(self, folder: impl Into<PathBuf>) -> Self {
        Self { cache_folder: Some(folder.into()), ..self }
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
        if self.adapter.is_some() {
            return Err(Error::setting("adapter_info", "is only for the caller's own device"));
        }
        if let Some(kind) = self.named_backend()? {
            return self.insist_on(kind).await;
        }
        let asks_for_wgpu = adapter::wanted_name().is_some()
            || !wanted_api().is_empty()
            || !self.features.is_empty();
        let [tries_cuda, tries_wgpu] = match self.choice {
            Choice::Preferred(BackendKind::Wgpu) => [false, true],
            Choice::Preferred(BackendKind::Cuda) => [true, false],
            Choice::Preferred(kind) => return self.insist_on(kind).await,
            _ => [!asks_for_wgpu, true],
        };
        let mut passed_over = Vec::new();
        match tries_cuda.then(|| self.try_cuda()).flatten() {
            Some(Ok(engine)) => return Ok(engine),
            Some(Err(cause)) => passed_over.push(format!("cuda: {cause}")),
            None => {}
        }
        let gpu = if tries_wgpu { self.try_wgpu(&mut passed_over).await? } else { None };
        let engine = gpu.map_or_else(|| self.cpu(), Ok)?;
        _ = engine.0.passed_over.set(passed_over);
        Ok(engine)
    }

    async fn insist_on(&self, kind: BackendKind) -> Result<Engine> {
        match kind {
            BackendKind::Cpu => self.cpu(),
            BackendKind::Reference => Ok(Engine::on_reference(self.limits_or(Limits::HOST)?)),
            BackendKind::Wgpu => self.open(&adapter::choose().await?, true).await,
            BackendKind::Cuda => self.open_cuda(true),
        }
    }

    /// An engine on the adapter that is named, or else on the best hardware one that opens.
    async fn try_wgpu(&self, passed_over: &mut Vec<String>) -> Result<Option<Engine>> {
        if adapter::wanted_name().is_some() {
            return self.insist_on(BackendKind::Wgpu).await.map(Some);
        }
        let (adapters, api) = (adapter::list().await, wanted_api());
        if adapter::is_forked() {
            // Where there is no GPU to lose, a worker on the CPU needs no word.
            let is_missed = !api.is_empty() || adapter::has_seen_a_gpu();
            passed_over.extend(is_missed.then(|| "wgpu: a forked process cannot use it".into()));
        } else if adapters.is_empty() && !api.is_empty() {
            let problem = format!("WGPU_BACKEND is {api:?}, which has no adapter here");
            return Err(Error::Unavailable(problem));
        }
        for found in adapters {
            let info = found.get_info();
            if adapter::profile(&info) == Profile::Hardware {
                match self.open(&found, false).await {
                    Ok(engine) => return Ok(Some(engine)),
                    Err(cause) => passed_over.push(format!("wgpu on {}: {cause}", info.name)),
                }
            }
        }
        Ok(None)
    }

    /// Builds a wgpu engine on the caller's device.
    ///
    /// # Errors
    /// As [`Engine::from_wgpu`]; and [`Error::Setting`] if another back end, limits or features were
    /// set, or a cache folder without [`Self::adapter_info`].
    pub fn build_on(self, device: &wgpu::Device, queue: &wgpu::Queue) -> Result<Engine> {
        if matches!(self.choice, Choice::Named(kind) | Choice::Preferred(kind) if kind != BackendKind::Wgpu)
        {
            return Err(Error::setting("backend", "must be wgpu on the caller's device"));
        }
        if self.limits.is_some() || !self.features.is_empty() {
            return Err(Error::setting(
                "limits",
                "and features cannot be set on the caller's device",
            ));
        }
        if self.cache_folder.is_some() && self.adapter.is_none() {
            return Err(Error::setting(
                "cache_folder",
                "needs adapter_info on the caller's device",
            ));
        }
        self.on_device((device.clone(), queue.clone()), self.adapter.as_ref(), true)
    }

    fn named_backend(&self) -> Result<Option<BackendKind>> {
        match self.choice {
            Choice::Named(kind) => Ok(Some(kind)),
            Choice::Best => Ok(None),
            Choice::FromEnvironment | Choice::Preferred(_) => {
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

    #[cfg(not(feature = "cudarc"))]
    fn open_cuda(&self, _named: bool) -> Result<Engine> {
        Err(Error::Unavailable("this build lacks the cuda feature".into()))
    }

    #[cfg(not(feature = "cudarc"))]
    fn try_cuda(&self) -> Option<Result<Engine>> {
        None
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
        let limits = self.limits_or(Limits::HOST)?;
        Ok(Engine::on_cpu(set, Cpu::new(set, level, limits)))
    }

    fn folder(&self) -> Option<PathBuf> {
        let variable = || std::env::var_os("WGFUSE_CACHE").filter(|folder| !folder.is_empty());
        self.cache_folder.clone().or_else(|| variable().map(PathBuf::from))
    }

    async fn open(&self, found: &wgpu::Adapter, named: bool) -> Result<Engine> {
        let limits = self.limits.clone().unwrap_or_else(|| found.limits());
        let mut features = self.features | (found.features() & wgpu::Features::TIMESTAMP_QUERY);
        if self.folder().is_some() {
            features |= found.features() & wgpu::Features::PIPELINE_CACHE;
        }
        let handles = adapter::open(found, limits, features).await?;
        self.on_device(handles, Some(&found.get_info()), named)
    }

    fn on_device(
        &self,
        (device, queue): (wgpu::Device, wgpu::Queue),
        info: Option<&wgpu::AdapterInfo>,
        named: bool,
    ) -> Result<Engine> {
        let profile = self.profile.or(info.map(adapter::profile)).unwrap_or(Profile::Hardware);
        let limits = adapter::usable(&device.limits())?;
        let mut gpu = Gpu::new(device, queue, limits, profile);
        gpu.is_on_host = info.is_some_and(adapter::is_on_host);
        gpu.set_packs(adapter::gains_by_packing(info));
        #[cfg(all(feature = "io", not(target_family = "wasm")))]
        let gpu = match self.folder().zip(info) {
            Some((folder, info)) => gpu.with_cache_folder(&folder, info),
            None => gpu,
        };
        if let Some(kernel) = self.product {
            gpu.set_product(kernel);
        }
        if let Some(packs) = self.packed_screen {
            gpu.set_packs(packs);
        }

        let name = info.map_or_else(|| "the caller's device".into(), adapter::describe);
        let (backend, host) = (Arc::new(gpu), self.beside_a_device()?);
        let rates = backend.with_saved_rates(Rates::typical(adapter::kind(info, profile))).into();
        let device = Some(Device { handles: Handles::Wgpu(backend.clone()), rates, named, host });
        Ok(Engine::new(backend.into(), BackendKind::Wgpu, name, device))
    }
}

fn wanted_api() -> String {
    std::env::var("WGPU_BACKEND").unwrap_or_default()
}
