// The forms that a packed matrix may take, with their bytes and their estimated damage.
#pragma once

#include "pipeline/sized/allocation.h"
#include "pipeline/sized/matrices.h"

namespace qfuse::pipeline {

/// The widths of code that the options allow, rising.
std::vector<int> allowed_bits(const Settings& settings);

/// For a weight of that many numbers whose sensitivity is not known: the damage of an error as large as itself.
double assumed_damage(double weights);

class MatrixForms {
 public:
  using Parts = std::vector<formats::BlockPart>;

  /// The matrix must outlive it.
  MatrixForms(const SizedMatrix& matrix, const Settings& settings);

  const Parts& parts(std::size_t form) const { return forms_[form].parts; }
  double loaded_bytes(std::size_t form) const { return forms_[form].loaded_bytes; }

  /// One for each form. `shares` are those of each input's rounding error that the fit leaves; a single one stands for
  /// all.
  Offers offers(std::span<const float> shares) const;

  /// What the fit leaves of the layers' damage as a whole.
  double mean_of(std::span<const float> shares) const;

  /// The damage of an error as large as the weights, over assumed_damage(). Empty if it was not measured.
  std::optional<double> against_assumption() const;
  /// Scales a damage that was not measured.
  void assume(double factor);

  /// In the file, with the nodes that read it.
  static double bytes_of(const SizedMatrix& matrix, const Parts& parts);
  /// Of the smallest form.
  static double least_bytes(const SizedMatrix& matrix, const Settings& settings);

 private:
  /// The damage in some channels at one block size, but for the fineness of the steps.
  struct Terms {
    std::vector<double> squared_ranges;  // of each block, summed over the channels with their share of the gradient
    double of_table = 0;
    double of_inputs = 0;  // which the runtime rounds to 8 bits in the same blocks
  };

  struct Form {
    Parts parts;
    std::size_t size_index;
    double bytes, loaded_bytes;
  };

  void add_form(const Parts& parts, std::size_t size_index);

  const SizedMatrix& matrix_;
  std::vector<float> inputs_;
  bool is_measured_ = false;
  double whole_damage_ = 0, factor_ = 1;
  std::vector<std::array<Terms, 2>> terms_;  // by block size, of the channels before the cut and after it
  std::vector<Form> forms_;
};

}  // namespace qfuse::pipeline
