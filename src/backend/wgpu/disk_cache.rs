//! What is kept in a folder from run to run: the driver's compiled pipelines, and the tuning.

use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::Gpu;
use crate::{Result, hardware::ProductKernel, io::SealedFile, plan::search::Rates};

pub(super) struct DiskCache {
    tuning: SealedFile,
    screen: SealedFile,
    rates: SealedFile,
    pipelines: SealedFile,
    /// What that file is known to hold.
    saved: Mutex<Option<Vec<u8>>>,
}

impl Gpu {
    /// Takes up what `folder` holds for this adapter and driver, before anything is compiled.
    pub fn with_cache_folder(mut self, folder: &Path, info: &wgpu::AdapterInfo) -> Self {
        // The driver is not in a file's name, so an update replaces its files rather than adding more.
        let wgpu::AdapterInfo { backend, vendor, device, name, .. } = info;
        let adapter = format!("{backend} {vendor:x}:{device:x} {name} as {:?}", self.profile);
        let key = format!("{adapter}; {} {}", info.driver, info.driver_info);
        let kinds = ["tuning", "screen", "rates", "pipelines"];
        let [tuning, screen, rates, pipelines] = kinds.map(|kind| {
            let name = format!("{backend}-{:08x}.{kind}", crc32fast::hash(adapter.as_bytes()));
            SealedFile::new(folder.join(name), &key)
        });

        let name = tuning.read().unwrap_or_default();
        let tuned = ProductKernel::ALL.iter().find(|kernel| kernel.to_string().as_bytes() == name);
        tuned.into_iter().for_each(|&kernel| self.set_product(kernel));
        if let Some(&[packs]) = screen.read().as_deref() {
            self.set_packs(packs != 0);
        }

        let saved = pipelines.read();
        if self.device.features().contains(wgpu::Features::PIPELINE_CACHE) {
            let (label, data) = (Some("wgfuse"), saved.as_deref());
            let descriptor = wgpu::PipelineCacheDescriptor { label, data, fallback: true };
            #[expect(unsafe_code, reason = "a driver trusts its cache's bytes")]
            // SAFETY: the key and the checksum show that `data` is what `get_data` gave for this
            // adapter and driver.
            let create = || Ok(unsafe { self.device.create_pipeline_cache(&descriptor) });
            self.driver_cache = self.guarded(create).ok();
        }
        self.disk_cache =
            Some(DiskCache { tuning, screen, rates, pipelines, saved: Mutex::new(saved) });
        self
    }

    /// The file that now holds the choice, if there is a folder.
    pub fn save_tuning(
        &self,
        (kernel, packs): (ProductKernel, bool),
        measured: Rates,
    ) -> Result<Option<PathBuf>> {
        let Some(DiskCache { tuning, screen, rates, .. }) = &self.disk_cache else {
            return Ok(None);
        };
        let measured = [measured.flops, measured.round_trip, measured.core_flops];
        rates.write(measured.map(f64::to_le_bytes).as_flattened())?;
        screen.write(&[packs.into()])?;
        tuning.write(kernel.to_string().as_bytes())?;
        Ok(Some(tuning.path().into()))
    }

    /// `typical`, with whatever a saved tuning measured in place of its round figures.
    pub fn with_saved_rates(&self, typical: Rates) -> Rates {
        let saved = self.disk_cache.as_ref().and_then(|disk| disk.rates.read()).unwrap_or_default();
        let Ok(figures) = <[[u8; 8]; 3]>::try_from(saved.as_chunks().0) else { return typical };
        let [flops, round_trip, core_flops] = figures.map(f64::from_le_bytes);
        Rates { flops, round_trip, core_flops, ..typical }
    }

    pub fn save_pipelines(&self) -> Result<()> {
        let (Some(disk), Some(driver)) = (&self.disk_cache, &self.driver_cache) else {
            return Ok(());
        };
        let mut saved = disk.saved.lock();
        if let Some(data) = driver.get_data().filter(|data| Some(data) != saved.as_ref()) {
            disk.pipelines.write(&data)?;
            *saved = Some(data);
        }
        Ok(())
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        if !self.pipelines.get_mut().is_empty() {
            // Failing only costs the next run its time.
            _ = self.save_pipelines();
        }
    }
}
