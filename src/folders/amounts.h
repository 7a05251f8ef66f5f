// How much of a folder's data is used, and why.
#pragma once

#include <cstddef>

namespace qfuse::folders::amounts {

/// A language model reads blocks of this many tokens. The logits of one take 130 MB for a vocabulary of 128,000.
inline constexpr std::size_t kBlockTokens = 256;
/// Of which a job fits on 30. More would only be run once, for ranges that such a model does not have.
inline constexpr std::size_t kBlocks = 40;
/// The model's own texts are shorter, since each step copies their caches. A time limit may shorten them further.
inline constexpr std::size_t kOwnTextTokens = 128, kLeastOwnTextTokens = 16;
/// It writes as many of them at once as have caches of this size together.
inline constexpr std::size_t kOwnTextCacheBytes = std::size_t{384} << 20;
/// Other samples, of which a job keeps no more anyway.
inline constexpr std::size_t kSamples = 256;
/// Behind an encoder each one costs a whole generation, of at most that many tokens.
inline constexpr std::size_t kGeneratedSamples = 128, kGeneratedTokens = 48;
/// Where a decoder with a past needs its own ranges, it gets this many steps of each text.
inline constexpr std::size_t kStepsOfText = 2;

/// The last tokens of a block go through the cache one by one, when a generator is measured.
inline constexpr std::size_t kMeasuredSteps = 4;
/// A job measures a generator on about this many tokens, which gives the divergence to within a tenth.
inline constexpr std::size_t kMeasuredTokens = 2048;
inline constexpr std::size_t kHastilyMeasuredTokens = 256;  // once a time limit has cut the job short
/// Of a job's time: reading or writing the samples, and of what is left then, the graphs.
inline constexpr double kCorpusTime = 0.2, kGraphsTime = 0.9;
/// To trace the damage, compare runs a decoder once for each layer, so it takes only that many tokens of each text.
inline constexpr std::size_t kStudiedTokens = 48;
/// The texts that compare shows, and the tokens of a prompt and of its continuation.
inline constexpr std::size_t kShownTexts = 4, kShownTokens = 32;
/// As in a first page of search results.
inline constexpr std::size_t kNeighbours = 10;

}  // namespace qfuse::folders::amounts
