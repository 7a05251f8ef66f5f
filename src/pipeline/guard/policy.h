// Every number by which the guard decides, and why. What a choice costs in time is in each target's Costs.
//
// Damage is the noise-to-signal ratio of the outputs. Work is counted in multiply-adds, and never in seconds, so that a
// job does not depend on the machine's load, unless it has a time limit.
//
// A reason says which way a number pulls. Its exact value is a judgement: check a change with `./dev bench`.
#pragma once

#include <cmath>
#include <cstddef>

namespace qfuse::pipeline::policy {

inline double damage_at(double sqnr_db) { return std::pow(10, -sqnr_db / 10); }

// The bar

/// Below this, a model's predictions usually change enough to notice.
inline constexpr double kDefaultBarDb = 20;
/// Below this, a model is broken, and the job says so in its exit status.
inline constexpr double kLeastDb = 10;
/// The guard's aim lies this far above the bar, since choosing the best of several trials flatters it.
inline constexpr double kSpareDb = 1;
/// The bar of centred logits is lower by this much. Most of them are of classes that are out of the question, so a
/// classifier that keeps 14 dB there loses about a point.
inline constexpr double kCentringDb = 6;
/// Weights that belong to no layer must by themselves stay this far above the bar, which leaves the layers half the
/// noise.
inline constexpr double kOtherWeightsDb = 3;
/// Up to this far above the bar, accuracy is worth a little time or size.
inline constexpr double kComfortDb = 14;
/// The same for a transformer. Its error can be 15 dB greater on text that it is unsure of than on what it was trained
/// on, which is what people calibrate with.
inline constexpr double kComfortWithAttentionDb = 35;
/// The same for the new nodes of a generative model, each of which slows every step. It stands for a divergence of
/// 0.0004, a quarter of what people accept as lossless in llama.cpp's Q8_0.
inline constexpr double kComfortOfTokensDb = 20;
/// An encoder that a decoder generates from aims this far above the bar, which leaves the decoder nine tenths of it.
inline constexpr double kEncoderReserveDb = 10;
/// From this far above the bar, equalizing puts no node between integer ones. It has only an estimate, and so
/// takes more than the spare.
inline constexpr double kTolerableDb = 4;
/// A transformer's activations vary more than a hundred samples show, which multiplies the damage of a fixed range.
inline constexpr double kRiskOfFixedRange = 4;
/// A score that loses too much counts as if its loss grew with the size of the error. That is rough, so one trial aims
/// to leave a share of the error within these bounds.
inline constexpr double kLeastErrorLeft = 0.5, kMostErrorLeft = 0.9;

// Doubt

/// The weakest tenth of the samples may keep this much less than the bar. Samples of one kind spread about that far.
inline constexpr double kWeakestDb = 10;
/// Results are sparse if they count as fewer equal samples than this, and as less than one in this many.
inline constexpr double kFewTellingSamples = 8;
/// A speaker who comes three times as near, and one who is far away from a microphone with little gain.
inline constexpr double kLouderDb = 10, kQuieterDb = 30;
/// What grows with the length, such as a sum over time, shows at this multiple.
inline constexpr int kLonger = 4;
/// A few dozen samples can miss the inputs on which a detector or segmenter is fragile, whereas the gradients were
/// taken on the most informative ones. So this near the bar, the estimate from gradients must hold too.
inline constexpr double kNearBarDb = 5;
/// What GPTQ absorbs of the damage, which that estimate does not know of.
inline constexpr double kAbsorbedDb = 2;

// Budgets

/// By what share narrow weights may grow as layers are widened. A weight-only model is made for its size.
inline constexpr double kGrowth = 0.25, kWeightOnlyGrowth = 0.07;
/// The share of the time that remedies may add before anything is measured. They may prove needless, so it is small.
inline constexpr double kCheapTime = 0.08;
/// Among those remedies, a percent of the time must buy 0.1 dB. A percent of the size, which has a budget of its own,
/// need buy less.
inline constexpr double kDbPerTime = 10, kDbPerSize = 4;

/// What a Mul, and a rotation, before every layer of a generative model would add to its time.
inline constexpr double kScalingTime = 0.05, kRotationTime = 0.2;

// Speed

/// Predicted times on integers count this many times.
inline constexpr double kDoubtOfIntegers = 1.1;
/// A shorter run is mostly the calls of the runtime and its kernels. No choice makes it notably faster there, and other
/// runtimes gain from a file that is all on integers.
inline constexpr double kLeastTimedNanoseconds = 20000;
/// Less than this share of a run is lost in the error of the prediction.
inline constexpr double kLeastSavedShare = 0.03;
/// Where timings tell the price, a model that barely holds the default bar goes on to `kTolerableDb` above it, if that
/// adds at most the first share to its time, and gives up at most the second of what the integers save.
inline constexpr double kMostTimeForMargin = 0.15, kMostGainForMargin = 0.5;

// The search

/// Each trial fits all that lies behind its first change again. A fit that is kept goes on mending errors that are
/// gone, which costs 4 to 7 dB on mobile CNNs.
inline constexpr int kTrials = 4, kThoroughTrials = 8;
/// The search starts again if its result gave cause to take back equalization, or to relax more for speed.
inline constexpr int kMostRounds = 3;
/// A trial this near above the aim ends the search: fewer remedies would save next to nothing.
inline constexpr double kCloseEnoughDb = 1;
/// Where no trial reaches the aim, the first remedies must gain this much, or they only cost time.
inline constexpr double kWorthwhileDb = 1;
/// More remedies must gain this much again. Those at the end that gain less together are never tried.
inline constexpr double kFurtherGainDb = 0.25;
/// A measured gain is taken as at least this share of the estimated one, so that one poor trial causes no leap.
inline constexpr double kLeastSlope = 0.3;
/// Estimates that are far off would creep up on the answer a step at a time. So a trial between two others keeps from
/// both by this fraction of their distance: a third.
inline constexpr std::size_t kLeewayDivisor = 3;
/// An error that is far from linear can end the trials at a model that is needlessly slow. If it is `kAmpleDb` above
/// the aim, and the remedies in question add `kNotableOverhead` to its time or size, that is worth a few more.
inline constexpr int kExtraTrials = 3;
inline constexpr double kAmpleDb = 3, kNotableOverhead = 0.2;

// Samples. Small models get more of them, for the same time.

/// How many samples a pass takes: as many as `work` pays for, within the bounds.
struct SampleBudget {
  double work;
  double least, most;
  /// Under a time limit, each sample needs the time of this many float runs to be left, for itself and the later steps.
  double runs_of_time;
};

/// What handling one element of an activation costs, in multiply-adds.
inline constexpr double kElementWork = 200;
/// A backward run costs several forward ones, and sensitivities need only rank the layers.
inline constexpr SampleBudget kGradientSamples{2e10, 4, 32, 40};
/// Where even the least of those, or of the variants, would take this many times their work, each sample has places
/// enough, and fewer serve.
inline constexpr double kHeavyFactor = 5;
inline constexpr std::size_t kFewestOfAnyPass = 2;
/// With fewer, GPTQ learns the samples and not the layer.
inline constexpr SampleBudget kFitSamples{6e11, 32, 1024, 8};
/// An 8-bit fit gains next to nothing from more samples once the mean weight has multiplied this many inputs. Up to the
/// second figure, in multiply-adds alone, they cost too little to leave out.
inline constexpr double kPlacesPerWeight = 6144, kLeastFitWork = 5e10;
/// A model with fewer is fitted as closely as 4-bit weights are, since haste would save about a second.
inline constexpr double kFewWeights = 1e6;
/// Effort::best takes this many times as many samples for gradients and for the fit.
inline constexpr double kThoroughFactor = 4;
/// Fitted samples on which each trial is measured, after what `least` held-out ones take. `least` holds only where none
/// is held out. Effort::fast spends a tenth.
inline constexpr SampleBudget kCheckedSamples{1e11, 8, 128, 16}, kQuicklyCheckedSamples{1e10, 8, 128, 4};
/// What is kept of the data, by Effort: enough for the passes above, on a disk that does not grow with the data.
inline constexpr std::size_t kKeptSamples[] = {64, 256, 1024};
/// Variants of each kind. A stream needs many steps to drift.
inline constexpr SampleBudget kVariedSamples{2e10, 4, 256, 40};
/// The first batches are cut into this many pieces in all, so that some can be held out even of a single one.
inline constexpr std::size_t kWantedPieces = 64;
/// Each layer's fit is checked on one held-out sample for this many fitted ones.
inline constexpr std::size_t kFittedPerCheck = 12;
/// Of fewer samples none is held out, since the fit needs them all.
inline constexpr std::size_t kFewestSamples = 4;
/// Every fourth is held out or, of more than `kManySamples`, every eighth: a dozen or so show an overfit.
inline constexpr std::size_t kHoldOutStride = 4, kHoldOutStrideOfMany = 8, kManySamples = 64;
/// They are held out in this many runs, since neighbours in a recording are alike.
inline constexpr std::size_t kHeldOutRuns = 4;
/// The judge takes no more samples of a set once their float results fill this.
inline constexpr std::size_t kMostJudgedBytes = std::size_t{200} << 20;

/// Samples, and a fit's values, stay in memory up to these, and go to a temporary file beyond. Samples are read only a
/// few times, and a few dozen should take as much memory as thousands.
inline constexpr std::size_t kSampleMemory = std::size_t{16} << 20, kSpoolMemory = std::size_t{48} << 20;
/// A language model's samples are alike, and it has no ranges. So after this much work, the others are only stored.
inline constexpr double kSurveyedWork = 2e11;
/// The judge takes so many of a language model's tokens, and keeps so many predictions of each.
inline constexpr std::size_t kJudgedTokens = 2048, kKeptPredictions = 512;

// Jobs for a size

/// Bits follow the sensitivities directly, so those get more samples than a ranking needs.
inline constexpr SampleBudget kSizingSamples{3e11, 4, 32, 30};
/// A Hessian in blocks gains from each token up to tens of thousands.
inline constexpr SampleBudget kPackingSamples{1.5e13, 32, 1024, 12};
/// A step of generating reads all the loaded weights, and 5 bits are loaded as 8. So some layers stay at 4 bits, until
/// the loaded size is at most this many times the stored one: a step is then within a fifth of what the file suggests.
inline constexpr double kLoadedPerStored = 1.25;
/// But a percent less memory may cost only about this many percent more damage. Around 3 bits and above 6, it would.
inline constexpr double kMostDamagePerMemory = 8;
/// Scaling a packed layer's inputs is worth a node of its own if it divides their damage by this.
inline constexpr double kGainForScalingNode = 1.5;
/// A layer in two parts runs two more nodes, in the time that it takes to read this much.
inline constexpr double kBytesPerSplit = 1e5;
/// A file that came out too large is made again, smaller by its excess and by this share.
inline constexpr double kRetriedShare = 0.002;
/// A job runs this many times as long as a checkpoint took before it saves the next.
inline constexpr int kTimePerCheckpoint = 30;

// Under a time limit

/// Of the time that is left: the first pass over the data, with and without later ones, and one fit.
inline constexpr double kSurveyTime = 0.25, kOnlyPassTime = 0.6, kFitTime = 0.8;
/// With less time left than this many float runs take, the job goes on as with Effort::fast.
inline constexpr double kLeastRunsForFit = 36;

// Warnings

/// With less of the work on integers, and no more speed-up in sight, users should know that they gain little but size.
inline constexpr double kLeastIntegerShare = 0.5, kLeastSpeedup = 1.1;
/// Once the guard has moved this share of the work to float, users may prefer the model without it.
inline constexpr double kNotableShareMoved = 0.4;

}  // namespace qfuse::pipeline::policy
