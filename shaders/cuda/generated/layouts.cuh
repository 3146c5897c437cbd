// Generated from the Rust definitions by `scripts/test-cuda --write`. Do not edit.
#pragma once

using u8 = unsigned char;
using u32 = unsigned int;
using u64 = unsigned long long;

// Only the kernels know these.
struct Cell;
struct ColumnSums;
struct Listing;
struct Entry;
struct RowState;
struct Term;

constexpr u32 TEAM = 8;
constexpr u32 SIFTED_ATOMS = 4;
constexpr u32 ESTIMATED_ATOMS = 256;
constexpr u32 STAGES = 3;
constexpr u32 FROZEN = 4294967295;
constexpr u32 SLOTS = 8;
constexpr u32 MAX_MOMENTS = 3;
constexpr u32 TINY_EPS_BITS = 729808896;
constexpr u32 BLOCK = 32;
constexpr u32 BLOCK_WORDS = 9;
constexpr u32 KNEE = 896;
constexpr u32 TOP_STEP = 64;
constexpr u32 NEAREST = 32800;
constexpr u32 NOISE_STRIDE = 40503;
constexpr u32 SLIGHT = 100663296;
constexpr u32 MARKED = 8;
constexpr u32 ABSENT = 4294967295;
constexpr u32 RUN = 1024;
constexpr u32 SMALLEST = 729808896;
constexpr u32 LARGEST = 1400897536;
constexpr u32 SIFTED_ROWS = 4;
constexpr u32 GROUP = 16;
constexpr u32 SLICE = 32;
constexpr u32 BUCKET_HEAD = 3;
constexpr u32 PICKS = 64;
constexpr u32 ATOM_BLOCK = 1024;
constexpr u32 CUT_DIGITS = 8;
constexpr u32 DIGIT_VALUES = 16;
constexpr u32 CUT_ROWS = 8;
constexpr u32 MAX_WALK = 16384;
constexpr u32 UNIT_REACH = 40;

enum Slot : u32 { WEIGHTS = 0, GRADIENT = 1, MOMENT_1 = 2, MOMENT_2 = 3, MOMENT_3 = 4, RAW_UPDATE = 4, DIRECTION = 4, AVERAGE = 5, COPY = 6, BEGUN = 7 };

enum Action : u32 { LEAVE = 0, SKIP = 1, APPLY = 2 };

enum Packing : u32 { F32 = 0, F16 = 1, BF16 = 2, SIGNED_BYTES = 3, UNSIGNED_BYTES = 4, BITS = 5, I32 = 6 };

enum Metric : u32 { DOT = 0, COSINE = 1, DISTANCE = 2 };

enum CountedBy : u32 { HOST = 0, PRODUCT = 1, SUBSET = 2 };

enum Screening : u32 { RESCORED = 0, WASTED = 1, VIOLATED = 2, LISTED = 3, LIST = 5 };

enum Form : u32 { BYTES = 0, ROW_HALVES = 1, ATOM_HALVES = 2 };

enum Sums : u32 { OFFSETS = 0, DEVIATIONS = 1, ERRORS = 2, AUXILIARY = 3, ENCODER = 4 };

enum Family : u32 { ADAM = 0, SGD = 1, ADAGRAD = 2, LAMB = 3, RMSPROP = 4, LION = 5, MUON = 6 };

struct StageArgs {
    u32* to;
    u64 len;
    u32 words[768];
};
static_assert(sizeof(StageArgs) == 3088);

struct ConvertArgs {
    const u32* from;
    u32* to;
    const u32* keep;
    u64 len;
    Packing from_packing;
    Packing to_packing;
    u32 keep_bits;
};
static_assert(sizeof(ConvertArgs) == 48);

struct FillArgs {
    u32* to;
    const u32* rows;
    u64 first;
    u64 width;
    u32 word;
    u32 bits;
    u32 words;
    u32 start;
    u32 end;
};
static_assert(sizeof(FillArgs) == 56);

struct GatherArgs {
    const u32* sources;
    const u32* columns;
    const u32* from;
    u32* to;
    u64 width;
    u64 from_width;
    u64 depth;
    u64 from_first;
    u64 from_len;
    u64 to_first;
    u64 to_len;
    u64 sources_first;
    u64 sources_len;
    u32 source_mask;
    u32 bits;
};
static_assert(sizeof(GatherArgs) == 112);

struct NormaliseArgs {
    const float* from;
    float* to;
    u64 count;
    u64 width;
};
static_assert(sizeof(NormaliseArgs) == 32);

struct GuardConstants {
    u32 measures;
    u32 norm_is_given;
    u32 skips;
    float clip_norm;
    float growth_factor;
    u32 growth_interval;
    float backoff_factor;
    float floor;
    float growth_limit;
};
static_assert(sizeof(GuardConstants) == 36);

struct GuardState {
    float scale;
    float given_norm;
    float given_skip;
    u32 streak;
    u32 applied;
    u32 skipped;
    float norm;
    u32 measured;
    u32 skip;
    float factor;
};
static_assert(sizeof(GuardState) == 40);

struct GroupConstants {
    Family family;
    u32 epoch;
    u32 first_scale;
    u32 scales;
    u32 zero_gradients;
    float average_rate;
    float average_warm_up;
    float direction;
    float lr;
    float lr_decay;
    float ln_beta1;
    float ln_beta2;
    float eps;
    u32 eps_hat;
    u32 coefficients[8];
};
static_assert(sizeof(GroupConstants) == 88);

struct TensorRecord {
    u32 group;
    u32 first_partial;
    u32 partials;
    u32 excluded;
    Action action;
    u32 step;
    float factor;
    float rate;
    float eps;
    float trust_ratio;
    float weights_norm;
    float update_norm;
};
static_assert(sizeof(TensorRecord) == 48);

struct ChunkRecord {
    u64 offsets[8];
    u32 tensor;
    u32 len;
    u32 first_scale;
    u32 first_block;
    u32 first_row;
    u32 first_column;
    u8 packings[8];
};
static_assert(sizeof(ChunkRecord) == 96);

struct RowsRecord {
    u32 width;
    u32 bits_at;
    u32 ranks_at;
    u32 gradient_at;
};
static_assert(sizeof(RowsRecord) == 16);

struct StepArgs {
    const GuardConstants* guard;
    const GroupConstants* groups;
    const float* scales;
    TensorRecord* tensors;
    const ChunkRecord* chunks;
    const u64* bases;
    const RowsRecord* rows;
    double* partials;
    GuardState* state;
    u32* counts;
    const u32* excluded;
    u64 count;
    u64 is_wave;
};
static_assert(sizeof(StepArgs) == 104);

struct MarkArgs {
    u32 len;
    u32 bits;
    u32 magnitude;
    u32 width;
    u32 first_row;
    u32 first_column;
    u32 gradient_at;
    u32 marks_at;
};
static_assert(sizeof(MarkArgs) == 32);

struct MarkingArgs : MarkArgs {
    const u32* gradient;
    u32* marks;
};
static_assert(sizeof(MarkingArgs) == 48);

struct MatmulArgs {
    u32 matrices;
    u32 rows;
    u32 atoms;
    u32 terms;
    u32 shares;
    u32 share_terms;
    u32 a_matrix;
    u32 a_row;
    u32 a_term;
    u32 b_matrix;
    u32 b_atom;
    u32 b_term;
    u32 c_matrix;
    u32 c_row;
    u32 c_atom;
    float alpha;
    float beta;
    u32 a_at;
    u32 b_at;
    u32 c_at;
};
static_assert(sizeof(MatmulArgs) == 80);

struct FactorArgs : MatmulArgs {
    const float* a;
    const float* b;
    float* c;
};
static_assert(sizeof(FactorArgs) == 104);

struct MuonArgs {
    u32 matrices;
    u32 len;
    u32 span;
    u32 first_partial;
    u32 partials;
    u32 side;
    u32 phase;
    float a;
    float b;
    u32 unused;
    u32 from_at;
    u32 to_at;
};
static_assert(sizeof(MuonArgs) == 48);

struct MatricesArgs : MuonArgs {
    const float* from;
    float* to;
    double* norms;
};
static_assert(sizeof(MatricesArgs) == 72);

struct ProductArgs {
    u32 rows;
    u32 atoms;
    u32 width;
    u32 first_atom;
    Packing packing;
    Metric metric;
    u32 record_words;
    u32 rows_at;
    u32 atoms_at;
    u32 bias_at;
    u32 mask_at;
    u32 thresholds_at;
    u32 bar;
    u32 list_at;
    u32 before;
    u32 after;
    u32 is_counted;
    u32 before_at;
    u32 after_at;
    u32 by_magnitude;
    u32 capacity;
    u32 first_tile;
    u32 later_page;
};
static_assert(sizeof(ProductArgs) == 92);

struct TileArgs : ProductArgs {
    const float* row_values;
    const float* atom_values;
    const float* bias;
    const u32* mask;
    const float* thresholds;
    const u32* subset;
    const u32* uncertified;
    const RowState* states;
    u32* counts;
    Entry* candidates;
};
static_assert(sizeof(TileArgs) == 176);

struct ScreenArgs : TileArgs {
    const Cell* row_codes;
    const Cell* atom_codes;
    u32* screening;
};
static_assert(sizeof(ScreenArgs) == 200);

struct QuantiseArgs {
    u32 count;
    u32 width;
    Packing packing;
    Metric metric;
    u32 record_words;
    Form form;
    float rounding;
    u32 from_at;
    u32 to_at;
};
static_assert(sizeof(QuantiseArgs) == 36);

struct CodesArgs : QuantiseArgs {
    const float* from;
    Cell* to;
};
static_assert(sizeof(CodesArgs) == 56);

struct ListArgs {
    u32 rows;
    u32 by_magnitude;
    u32 page;
    u32 capacity;
    u32 room;
    u32 kept;
    u32 offered;
    CountedBy counted_by;
    u32 parts;
    u32 ends_page;
};
static_assert(sizeof(ListArgs) == 40);

struct RescoreArgs : ScreenArgs {
    u32 top;
    u32 page;
    u64 room;
    Entry* from;
    Entry* to;
    RowState* new_states;
};
static_assert(sizeof(RescoreArgs) == 240);

struct PageArgs : ListArgs {
    const Entry* from;
    Entry* to;
    RowState* states;
    const u32* uncertified;
    const Entry* candidates;
    u32* counts;
    const u32* subset;
};
static_assert(sizeof(PageArgs) == 96);

struct EmitArgs {
    u32 len;
    u32 first_row;
    u32 first_slot;
    u32 stride;
    u32 page_start;
    u32 page_end;
    u32 rows;
    u32 room;
    u32 is_distance;
    u32 atoms_at;
    u32 scores_at;
    u32 counts_at;
};
static_assert(sizeof(EmitArgs) == 48);

struct PieceArgs : EmitArgs {
    const RowState* states;
    const Entry* sorted;
    u32* atoms;
    float* scores;
    u32* counts;
};
static_assert(sizeof(PieceArgs) == 88);

struct Tally {
    float variance;
    float error;
    float auxiliary;
    u32 dead;
};
static_assert(sizeof(Tally) == 16);

struct TrainArgs {
    u32 first_row;
    u32 rows;
    u32 width;
    u32 first_atom;
    u32 atoms;
    u32 stride;
    u32 ragged;
    u32 first_pick;
    u32 next_stride;
    u32 is_first_round;
    u32 digit;
    u32 band;
    u32 bucket_words;
    u32 mark_words;
    u32 at;
    Sums sums;
    u32 into_unit;
    float auxiliary_weight;
    float dead_after;
};
static_assert(sizeof(TrainArgs) == 76);

struct AdamCoefficients {
    float beta1;
    float one_minus_beta1;
    float beta2;
    float one_minus_beta2;
    float weight_decay;
    float decay;
};
static_assert(sizeof(AdamCoefficients) == 24);

struct SgdCoefficients {
    float momentum;
    float one_minus_dampening;
    u32 nesterov;
    float weight_decay;
};
static_assert(sizeof(SgdCoefficients) == 16);

struct AdaGradCoefficients {
    float initial_sum;
    float weight_decay;
};
static_assert(sizeof(AdaGradCoefficients) == 8);

struct LambCoefficients {
    float beta1;
    float one_minus_beta1;
    float beta2;
    float one_minus_beta2;
    float weight_decay;
    float lr;
    float max_trust_ratio;
};
static_assert(sizeof(LambCoefficients) == 28);

struct RmsPropCoefficients {
    float alpha;
    float one_minus_alpha;
    float weight_decay;
    float momentum;
    u32 has_momentum;
    u32 centered;
};
static_assert(sizeof(RmsPropCoefficients) == 24);

struct LionCoefficients {
    float beta1;
    float one_minus_beta1;
    float beta2;
    float one_minus_beta2;
    float decay;
};
static_assert(sizeof(LionCoefficients) == 20);

struct MuonCoefficients {
    float momentum;
    float one_minus_momentum;
    float ahead;
    float one_minus_ahead;
    float decay;
};
static_assert(sizeof(MuonCoefficients) == 20);

#define EACH_FAMILY(DO) \
    DO(ADAM, AdamCoefficients) \
    DO(SGD, SgdCoefficients) \
    DO(ADAGRAD, AdaGradCoefficients) \
    DO(LAMB, LambCoefficients) \
    DO(RMSPROP, RmsPropCoefficients) \
    DO(LION, LionCoefficients) \
    DO(MUON, MuonCoefficients)

struct SumBandsArgs : TrainArgs {
    const float* matrix;
    const ColumnSums* columns;
    const float* factors;
    ColumnSums* bands;
};

struct SumColumnsArgs : TrainArgs {
    const ColumnSums* bands;
    ColumnSums* columns;
};

struct TotalArgs : TrainArgs {
    const ColumnSums* columns;
    Tally* tally;
};

struct InitBiasArgs : TrainArgs {
    const float* batch;
    const ColumnSums* columns;
    const GuardState* guard;
    float* bias;
};

struct CentreArgs : TrainArgs {
    const float* batch;
    const float* bias;
    float* centred;
};

struct CountAboveArgs : TrainArgs {
    const float* pool;
    const Listing* lists;
    u32* counts;
};

struct CutListsArgs : TrainArgs {
    const float* pool;
    const u32* counts;
    Listing* lists;
};

struct SharePicksArgs : TrainArgs {
    const u32* counts;
    Listing* lists;
    u32* starts;
    u32* chosen;
};

struct TakeRowsArgs : TrainArgs {
    const u32* chosen;
    const float* centred;
    float* taken;
};

struct PackPicksArgs : TrainArgs {
    const u32* pooled_atoms;
    const float* pool;
    const Listing* lists;
    const u32* starts;
    u32* picks;
    float* scores;
};

struct DecodeArgs : TrainArgs {
    const u32* picks;
    const float* scores;
    const float* decoder;
    const float* start;
    const u32* starts;
    float* errors;
};

struct MarkRowsArgs : TrainArgs {
    const u32* picks;
    const float* scores;
    u32* buckets;
};

struct BucketOffsetsArgs : TrainArgs {
    u32* buckets;
};

struct GradientTermsArgs : TrainArgs {
    const u32* picks;
    const float* scores;
    const u32* buckets;
    const float* decoder;
    const float* errors;
    const Tally* tally;
    const GuardState* guard;
    Term* terms;
};

struct EncoderBackwardArgs : TrainArgs {
    const u32* buckets;
    const Term* terms;
    const float* centred;
    float* gradient;
    float* bias_gradient;
};

struct DecoderBackwardArgs : TrainArgs {
    const u32* buckets;
    const Term* terms;
    const float* errors;
    const float* auxiliary;
    const float* decoder;
    const float* lengths;
    float* gradient;
};

struct BiasBackwardArgs : TrainArgs {
    const ColumnSums* columns;
    const Tally* tally;
    const GuardState* guard;
    float* decoder_bias_gradient;
    float* encoder_bias_gradient;
    float* encoder_gradient;
    float* decoder_gradient;
};

struct MeasureUnitArgs : TrainArgs {
    const Tally* tally;
    const GuardState* guard;
    u32* unit;
};

struct RescaleBiasesArgs : TrainArgs {
    float* encoder_bias;
    float* decoder_bias;
    float* encoder_bias_gradient;
    float* decoder_bias_gradient;
    u32* unit;
};

struct RescaleAverageArgs : TrainArgs {
    float* average;
    u32* unit;
};

struct MarkFiredArgs : TrainArgs {
    const u32* picks;
    const float* scores;
    const GuardState* guard;
    float* patience;
};

struct NormaliseDecoderArgs : TrainArgs {
    const GuardState* guard;
    float* decoder;
    float* patience;
    float* lengths;
};

struct RememberArgs : TrainArgs {
    const float* batch;
    const GuardState* guard;
    float* recent;
};

struct CountDeadArgs : TrainArgs {
    const u32* patience;
    u32* counts;
};

struct ListDeadArgs : TrainArgs {
    const u32* patience;
    const u32* counts;
    u32* subset;
    Tally* tally;
};
