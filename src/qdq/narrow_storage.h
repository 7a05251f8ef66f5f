// Stores constants in fewer bits than any op takes, behind standard nodes that a runtime folds as it loads the model.
//
// Codes with spare bits are cut into equal parts. Most parts are stored, and their spare bits hold the others: four
// parts of 6-bit codes take the bytes of three. No node gives more than one part, but for the last, so that loading
// needs little memory. Scales with few values are stored as those values, and a byte each that picks one.
#pragma once

#include "formats/weight_format.h"
#include "ir/ir.h"

namespace qfuse::qdq {

/// Exact. It takes the operands of packed ops, and int8 weights. Nothing may follow that folds constants.
void store_narrowly(ir::Model& model);

/// About what a file then has for one packed matrix's constants, but for their names. One with unusually many distinct
/// scales takes a little more, so a job checks the finished file.
double stored_bytes(std::int64_t depth, const formats::BlockPart& part);

/// The same for the codes of an int8 weight that keep to so few bits.
double stored_bytes(const Shape& shape, int used_bits);

/// What a runtime holds of a packed matrix, and so reads for each token.
double loaded_bytes(std::int64_t depth, const formats::BlockPart& part);

}  // namespace qfuse::qdq
