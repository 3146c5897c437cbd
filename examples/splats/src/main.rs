//! Fits Gaussian splats to a picture, on egui's own device: `cargo run --release [PICTURE]`.

mod fit;
mod kernel;
mod picture;
#[cfg(test)]
mod tests;

use std::error::Error;

use eframe::egui;
use egui_plot::{Line, Plot, PlotPoints};
use fit::Fit;
use wgfuse::{AdaGrad, Adam, Readback, RmsProp, Rule, Sgd, wgpu};

const STEPS_AT_ONCE: u32 = 4;

/// Each at a learning rate that suits it here.
fn rules() -> [(&'static str, Rule); 5] {
    // A split splat starts with fresh moments at a late step, which a high β2 is slow to correct.
    let adam = Adam::new(0.01).betas((0.9, 0.99));
    [
        ("Adam", adam.into()),
        ("AMSGrad", adam.amsgrad(true).into()),
        ("SGD with momentum", Sgd::new(5e-4).momentum(0.9).into()),
        ("AdaGrad", AdaGrad::new(0.1).into()),
        ("RMSprop", RmsProp::new(0.005).into()),
    ]
}

struct App {
    fit: Fit,
    pictures: [(&'static str, egui::TextureId); 2],
    rule: usize,
    lr: f64,
    paused: bool,
    /// The loss of the steps that are on the device, which also paces them.
    pending: Option<Readback<Vec<f32>>>,
    /// Steps, and the logarithm of the mean squared error.
    curve: Vec<[f64; 2]>,
    failure: Option<wgfuse::Error>,
}

impl App {
    fn train(&mut self) -> wgfuse::Result<()> {
        if let Some(parts) = self.pending.as_mut().and_then(Readback::try_take) {
            let steps = f64::from(STEPS_AT_ONCE) * (self.curve.len() + 1) as f64;
            self.pending = None;
            self.curve.push([steps, parts?.iter().sum::<f32>().log10().into()]);
        }
        if self.pending.is_none() && !self.paused {
            self.fit.optimizer.set_rule("default", rules()[self.rule].1.with_lr(self.lr))?;
            self.pending = Some(self.fit.advance(STEPS_AT_ONCE)?);
        }
        Ok(())
    }

    fn controls(&mut self, ui: &mut egui::Ui) -> wgfuse::Result<()> {
        let menu = egui::ComboBox::from_id_salt("rule").width(150.0);
        if menu.show_index(ui, &mut self.rule, rules().len(), |rule| rules()[rule].0).changed() {
            self.lr = rules()[self.rule].1.lr();
        }
        ui.add(egui::Slider::new(&mut self.lr, 1e-5..=1.0).logarithmic(true).text("learning rate"));
        ui.checkbox(&mut self.paused, "pause");
        ui.checkbox(&mut self.fit.growing, "grow");
        if ui.button("restart").clicked() {
            (self.pending, self.curve) = (None, Vec::new());
            self.fit.restart()?;
        }
        if let Some([steps, loss]) = self.curve.last() {
            let splats = self.fit.count();
            ui.label(format!("{splats} splats, step {steps}, {:.1} dB", -10.0 * loss));
        }
        Ok(())
    }
}

impl eframe::App for App {
    fn ui(&mut self, ui: &mut egui::Ui, _: &mut eframe::Frame) {
        egui::CentralPanel::default_margins().show(ui, |ui| {
            if let Some(error) = &self.failure {
                ui.colored_label(ui.visuals().error_fg_color, error.to_string());
                return;
            }
            self.failure = ui.horizontal(|ui| self.controls(ui)).inner.and(self.train()).err();
            ui.columns(2, |columns| {
                for (ui, (title, texture)) in columns.iter_mut().zip(self.pictures) {
                    ui.label(title);
                    let side = ui.available_width().min(0.7 * ui.available_height());
                    ui.image((texture, egui::Vec2::splat(side)));
                }
            });
            let curve = Line::new("loss", PlotPoints::from(self.curve.clone()));
            let plot = Plot::new("loss").x_axis_label("step").y_axis_label("log₁₀ loss");
            plot.show(ui, |plot| plot.line(curve));
            if self.pending.is_some() || self.failure.is_some() {
                ui.ctx().request_repaint();
            }
        });
    }
}

fn main() -> Result<(), Box<dyn Error>> {
    let picture = match std::env::args_os().nth(1) {
        Some(path) => picture::open(path.as_ref())?,
        None => picture::built_in(),
    };
    let viewport = egui::ViewportBuilder::default().with_inner_size([800.0, 640.0]);
    let options = eframe::NativeOptions { viewport, ..Default::default() };
    let start = |context: &eframe::CreationContext<'_>| {
        let gpu = context.wgpu_render_state.as_ref().ok_or("eframe is not drawing with wgpu")?;
        let (_, rule) = rules()[0];
        let fit = Fit::new(&gpu.device, &gpu.queue, &picture, rule)?;
        let pictures = [("picture", &fit.goal), ("splats", &fit.drawn)].map(|(title, view)| {
            let mut renderer = gpu.renderer.write();
            (title, renderer.register_native_texture(&gpu.device, view, wgpu::FilterMode::Linear))
        });
        let (lr, curve) = (rule.lr(), Vec::new());
        let app =
            App { fit, pictures, rule: 0, lr, paused: false, pending: None, curve, failure: None };
        Ok(Box::new(app) as Box<dyn eframe::App>)
    };
    Ok(eframe::run_native("wgfuse splats", options, Box::new(start))?)
}
