//! Two faults that software adapters hide, and that only reading the shaders can rule out.

use std::collections::BTreeSet;

use naga::{
    AddressSpace, Barrier, BinaryOperator, Block, Expression, Function, Handle, MathFunction,
    Module, ScalarKind, Statement, TypeInner,
    compact::{KeepUnused, compact},
    valid::{Capabilities, FunctionInfo, ValidationFlags, Validator},
};

use super::variants;
use crate::{backend::wgpu::kernel::Kernel, hardware::Profile};

/// The bindings that a kernel both loads and stores without atomics. In each, a word that is stored
/// is loaded by no other invocation. Data that must pass between invocations goes through workgroup
/// memory, an atomic or another dispatch: on AMD's cards a storage barrier is not enough.
const IN_PLACE: [(&str, &str); 29] = [
    // A thread has its own elements.
    ("add_shares", "c"),
    ("begin_average", "memory"),
    ("cut_lists", "lists"),
    ("decode", "errors"),
    ("share_picks", "lists"),
    ("decoder_backward", "gradient"),
    ("encoder_backward", "bias_gradient"),
    ("encoder_backward", "gradient"),
    ("fill", "filled"),
    ("gather", "new_part"),
    ("lamb_moments", "memory"),
    ("matmul", "c"),
    ("muon_momentum", "memory"),
    ("normalise_decoder", "decoder"),
    ("rescale_average", "average"),
    ("rescale_biases", "decoder_bias"),
    ("rescale_biases", "decoder_bias_gradient"),
    ("rescale_biases", "encoder_bias"),
    ("rescale_biases", "encoder_bias_gradient"),
    ("sum_columns", "columns"),
    ("update", "memory"),
    // A thread has its own tensor.
    ("exclude", "table"),
    ("prepare", "counts"),
    ("prepare", "table"),
    // Only a workgroup's first thread touches what is stored.
    ("guard", "state"),
    ("lamb_trust", "table"),
    ("normalise_decoder", "patience"),
    ("rescore", "states"),
    ("total", "tally"),
];

/// The functions that compare floats, which are all settings and so never NaN. Metal's compiler
/// assumes that of any float, so all others are compared by their bits.
const COMPARES_FLOATS: [&str; 2] = ["move_scale", "one_minus_exp"];

#[derive(Debug, Default, PartialEq)]
struct Findings {
    loaded: BTreeSet<String>,
    stored: BTreeSet<String>,
    has_storage_barrier: bool,
    compares_floats: BTreeSet<String>,
}

impl Findings {
    fn of(source: &str) -> Self {
        let mut module = naga::front::wgsl::parse_str(source).unwrap();
        compact(&mut module, KeepUnused::No);
        let mut validator = Validator::new(ValidationFlags::all(), Capabilities::empty());
        let info = validator.validate(&module).unwrap();
        let functions = module.functions.iter().map(|(handle, function)| (function, &info[handle]));
        let main = (&module.entry_points[0].function, info.get_entry_point(0));

        let mut findings = Self::default();
        for (function, info) in functions.chain([main]) {
            let scope = Scope { module: &module, function, info };
            findings.expressions(&scope);
            findings.statements(&scope, &function.body);
        }
        findings
    }

    fn expressions(&mut self, scope: &Scope<'_>) {
        use BinaryOperator::{Equal, Greater, GreaterEqual, Less, LessEqual, NotEqual};
        use MathFunction::{Clamp, Max, Min, Saturate, Sign, SmoothStep, Step};
        for (_, expression) in scope.function.expressions.iter() {
            match *expression {
                Expression::Load { pointer } => self.loaded.extend(scope.plain_storage(pointer)),
                Expression::Binary {
                    op: Equal | NotEqual | Less | LessEqual | Greater | GreaterEqual,
                    left: operand,
                    ..
                }
                | Expression::Math {
                    fun: Min | Max | Clamp | Saturate | Sign | Step | SmoothStep,
                    arg: operand,
                    ..
                } if scope.type_of(operand).scalar_kind() == Some(ScalarKind::Float) => {
                    self.compares_floats.extend(scope.function.name.clone());
                }
                _ => {}
            }
        }
    }

    fn statements(&mut self, scope: &Scope<'_>, block: &Block) {
        for statement in block {
            let inner = match statement {
                Statement::Block(block) => vec![block],
                Statement::If { accept, reject, .. } => vec![accept, reject],
                Statement::Loop { body, continuing, .. } => vec![body, continuing],
                Statement::Switch { cases, .. } => cases.iter().map(|case| &case.body).collect(),
                Statement::Store { pointer, .. } => {
                    self.stored.extend(scope.plain_storage(*pointer));
                    continue;
                }
                Statement::ControlBarrier(barrier) | Statement::MemoryBarrier(barrier) => {
                    self.has_storage_barrier |= barrier.contains(Barrier::STORAGE);
                    continue;
                }
                _ => continue,
            };
            inner.into_iter().for_each(|block| self.statements(scope, block));
        }
    }
}

struct Scope<'a> {
    module: &'a Module,
    function: &'a Function,
    info: &'a FunctionInfo,
}

impl Scope<'_> {
    fn type_of(&self, expression: Handle<Expression>) -> &TypeInner {
        self.info[expression].ty.inner_with(&self.module.types)
    }

    /// The storage binding that a pointer is into, less any number, unless it points at an atomic.
    fn plain_storage(&self, pointer: Handle<Expression>) -> Option<String> {
        let global = &self.module.global_variables[self.function.originating_global(pointer)?];
        let is_plain = matches!(global.space, AddressSpace::Storage { .. })
            && !self.type_of(pointer).is_atomic_pointer(&self.module.types);
        let name = global.name.as_deref().filter(|_| is_plain)?;
        Some(name.trim_end_matches(|c: char| c == '_' || c.is_ascii_digit()).into())
    }
}

/// Variants for shared bindings differ only in the generated accessors, and so are left out.
fn findings() -> Vec<(&'static str, Findings)> {
    let profiles = |kernel: Kernel| {
        [Profile::Hardware, Profile::Software]
            .map(|profile| (kernel.name(), Findings::of(&kernel.source(profile))))
    };
    variants::in_every_packing().into_iter().flat_map(profiles).collect()
}

#[test]
fn no_invocation_reads_anothers_store_and_no_result_rests_on_comparing_a_nan() {
    let (mut in_place, mut compares_floats) = (BTreeSet::new(), BTreeSet::new());
    let all = findings();
    for (kernel, found) in &all {
        assert!(!found.has_storage_barrier, "{kernel} has a storage barrier");
        let both = found.loaded.intersection(&found.stored);
        in_place.extend(both.map(|binding| (*kernel, binding.as_str())));
        compares_floats.extend(found.compares_floats.iter().map(String::as_str));
    }
    assert_eq!(in_place, IN_PLACE.into());
    assert_eq!(compares_floats, COMPARES_FLOATS.into());
}

#[test]
fn both_faults_are_found() {
    let found = Findings::of(
        "@group(0) @binding(0) var<storage, read_write> list: array<vec2f>;
         @group(0) @binding(1) var<storage, read_write> count: atomic<u32>;
         fn order(i: u32) { if list[i].x < list[i + 1].x { list[i].y = 0.0; } }
         @compute @workgroup_size(8) fn main(@builtin(local_invocation_index) thread: u32) {
             for (var i = 0u; i < 2; i++) { order(thread); storageBarrier(); }
             atomicStore(&count, atomicLoad(&count));
         }",
    );
    let [loaded, stored, compares_floats] = ["list", "list", "order"].map(|x| [x.into()].into());
    assert_eq!(found, Findings { loaded, stored, has_storage_barrier: true, compares_floats });
}
