use wgfuse::{AdamW, Advice, Alignment, Optimizer, Params, Result};

use crate::rig::Rig;

suite! {
    Any: [
        statistics_follow_the_alignment,
        huge_pages_are_real_or_refused,
    ],
}

fn statistics_follow_the_alignment(rig: &Rig) -> Result<()> {
    for alignment in [Alignment::Vector, Alignment::CacheLine, Alignment::Page] {
        let declared =
            (0..50).fold(Params::builder(), |all, index| all.add(index.to_string(), [3]));
        let params = declared.alignment(alignment).build(rig.engine())?;
        let layout = Optimizer::builder(AdamW::new(0.1)).average(0.9).build(&params)?.layout();
        let names = layout.arenas.iter().map(|arena| &arena.name);
        assert!(names.eq(["weights", "gradients", "exp_avg", "exp_avg_sq", "average"]));

        let least = if rig.is_gpu() || rig.tight { 256 } else { 16 };
        let stride = alignment.bytes().max(least) as u64;
        for arena in &layout.arenas {
            assert_eq!((arena.buffers, arena.bytes, arena.used_bytes), (1, 49 * stride + 16, 600));
            assert_eq!(arena.padding_overhead(), (arena.bytes - 600) as f64 / 600.0);
            assert_eq!(arena.cache_line_use(), 600.0 / if stride == 16 { 832.0 } else { 3200.0 });
        }
        let advice = match stride {
            4096 => vec![Advice::LowerAlignment],
            256 => vec![Advice::JoinSmallTensors],
            _ => vec![],
        };
        assert_eq!(layout.advice, advice);
        assert!(layout.to_string().contains("exp_avg_sq"));
    }
    Ok(())
}

fn huge_pages_are_real_or_refused(rig: &Rig) -> Result<()> {
    let built = Params::builder().add("w", [1 << 20]).huge_pages(true).build(rig.engine());
    let mode =
        std::fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled").unwrap_or_default();
    if rig.is_gpu() || mode.is_empty() {
        assert_fails!(built, Unsupported, "huge");
    } else {
        let mut params = built?;
        params.gradient("w")?.write(&vec![1.0; 1 << 20])?;
        Optimizer::builder(wgfuse::Sgd::new(1.0)).build(&params)?.step(&mut params)?;
        assert_eq!(params.weights("w")?.read().wait()?, vec![-1.0; 1 << 20]);

        // The kernel may withhold them, which the layout must then admit.
        let layout = params.layout();
        let huge = layout.huge_page_bytes.unwrap();
        assert_eq!(layout.advice.contains(&Advice::HugePagesWithheld), huge < 4 << 20, "{layout}");
        if mode.contains("[madvise]") || mode.contains("[always]") {
            let maps = std::fs::read_to_string("/proc/self/smaps").unwrap();
            assert!(maps.lines().any(|line| line.starts_with("VmFlags") && line.contains(" hg")));
        }
        assert!(huge <= 8 << 20 && (huge == 0 || !mode.contains("[never]")), "{layout}");
    }
    Ok(())
}
