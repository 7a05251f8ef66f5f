#include "image/decode.h"

#include <png.h>

#include <csetjmp>
#include <cstdio>
#include <cstring>
// libjpeg's headers need <cstdio>, and this order.
#include <jpeglib.h>

#include <jerror.h>

#include "core/error.h"
#include "core/function_ref.h"
#include "core/limits.h"
#include "image/orientation.h"

namespace qfuse::image {
namespace {

/// Both libraries are C, and want their error handlers to leave by longjmp. This turns that into an exception.
class ErrorTrap {
 public:
  /// `calls` must hold nothing that needs a destructor.
  void run(FunctionRef<void()> calls) {
    if (setjmp(exit_) != 0) fail_input("the picture cannot be decoded: {}", std::string_view(message_));
    calls();
  }

  [[noreturn]] void spring(const char* message) {
    std::snprintf(message_, sizeof message_, "%s", message);
    std::longjmp(exit_, 1);
  }

 private:
  std::jmp_buf exit_{};
  char message_[JMSG_LENGTH_MAX] = {};
};

/// Adobe's programs store how much of each ink is absent, and say so with a marker.
Picture inks_to_rgb(const Picture& inks, bool inverted) {
  Picture rgb(inks.height, inks.width, 3);
  const auto absent = [&](std::int64_t index) { return inverted ? inks.pixels[index] : 255 - inks.pixels[index]; };
  for (std::int64_t i = 0; i < inks.height * inks.width; ++i) {
    for (std::int64_t c = 0; c < 3; ++c) rgb.pixels[3 * i + c] = (absent(4 * i + c) * absent(4 * i + 3) + 127) / 255;
  }
  return rgb;
}

class JpegDecoder {
 public:
  JpegDecoder() {
    state_.err = jpeg_std_error(&errors_);
    state_.client_data = &trap_;
    errors_.error_exit = on_error;
    errors_.emit_message = on_warning;
    progress_.progress_monitor = on_progress;
  }
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;
  ~JpegDecoder() { jpeg_destroy_decompress(&state_); }

  Picture decode(std::string_view file) {
    trap_.run([&] {
      jpeg_create_decompress(&state_);
      state_.progress = &progress_;
      jpeg_mem_src(&state_, reinterpret_cast<const unsigned char*>(file.data()), file.size());
      jpeg_save_markers(&state_, JPEG_APP0 + 1, 0xffff);
      jpeg_read_header(&state_, TRUE);
      jpeg_calc_output_dimensions(&state_);
    });
    const bool has_inks = state_.out_color_space == JCS_CMYK;
    if (state_.out_color_space == JCS_UNKNOWN) fail_input("expected a grey, RGB or CMYK picture, found another kind");
    Picture picture(state_.output_height, state_.output_width, state_.output_components);
    trap_.run([&] {
      jpeg_start_decompress(&state_);
      while (state_.output_scanline < state_.output_height) {
        JSAMPROW row = picture.at(state_.output_scanline);
        jpeg_read_scanlines(&state_, &row, 1);
      }
    });
    return upright(has_inks ? inks_to_rgb(picture, state_.saw_Adobe_marker != 0) : std::move(picture), exif());
  }

 private:
  static void on_error(j_common_ptr state) {
    char message[JMSG_LENGTH_MAX];
    state->err->format_message(state, message);
    static_cast<ErrorTrap*>(state->client_data)->spring(message);
  }

  /// After these libjpeg would make up the rest of the picture. Its other warnings cost no pixel.
  static void on_warning(j_common_ptr state, int /*level*/) {
    for (const int code : {JWRN_JPEG_EOF, JWRN_HIT_MARKER, JWRN_HUFF_BAD_CODE, JWRN_MUST_RESYNC}) {
      if (state->err->msg_code == code) on_error(state);
    }
  }

  /// Each scan of a progressive picture takes a few bytes of the file, and a pass over all pixels.
  static void on_progress(j_common_ptr state) {
    if (reinterpret_cast<j_decompress_ptr>(state)->input_scan_number > input_limits.jpeg_scans)
      static_cast<ErrorTrap*>(state->client_data)->spring("it has more scans than the limit");
  }

  std::string_view exif() const {
    constexpr std::string_view kPrefix("Exif\0\0", 6);
    for (const jpeg_marker_struct* marker = state_.marker_list; marker; marker = marker->next) {
      const std::string_view content(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (content.starts_with(kPrefix)) return content.substr(kPrefix.size());
    }
    return {};
  }

  ErrorTrap trap_;
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  jpeg_decompress_struct state_{};
};

class PngDecoder {
 public:
  PngDecoder()
      : state_(png_create_read_struct(PNG_LIBPNG_VER_STRING, &trap_, on_error, [](png_structp, png_const_charp) {})),
        info_(png_create_info_struct(state_)) {}
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;
  ~PngDecoder() { png_destroy_read_struct(&state_, &info_, nullptr); }

  Picture decode(std::string_view file) {
    if (!info_) throw std::bad_alloc();
    int passes = 0, bits = 0;
    trap_.run([&] {
      png_set_read_fn(state_, &file, take_bytes);
      png_read_info(state_, info_);
      bits = png_get_bit_depth(state_, info_);
      png_set_expand(state_);
      png_set_strip_16(state_);
      png_set_strip_alpha(state_);
      passes = png_set_interlace_handling(state_);
      png_read_update_info(state_, info_);
    });
    Picture picture(png_get_image_height(state_, info_), png_get_image_width(state_, info_),
                    png_get_channels(state_, info_));
    trap_.run([&] {
      for (int pass = 0; pass < passes; ++pass) {
        for (std::int64_t y = 0; y < picture.height; ++y) png_read_row(state_, picture.at(y), nullptr);
      }
      png_read_end(state_, info_);
    });
    png_uint_32 size = 0;
    png_bytep exif = nullptr;
    png_get_eXIf_1(state_, info_, &size, &exif);
    picture = upright(std::move(picture), {reinterpret_cast<const char*>(exif), size});
    picture.had_16_bits = bits == 16;
    return picture;
  }

 private:
  static void on_error(png_structp state, png_const_charp message) {
    static_cast<ErrorTrap*>(png_get_error_ptr(state))->spring(message);
  }

  static void take_bytes(png_structp state, png_bytep target, std::size_t size) {
    auto& rest = *static_cast<std::string_view*>(png_get_io_ptr(state));
    if (size > rest.size()) png_error(state, "the file ends too early");
    std::memcpy(target, rest.data(), size);
    rest.remove_prefix(size);
  }

  ErrorTrap trap_;
  png_structp state_;
  png_infop info_;
};

}  // namespace

Picture decode(std::string_view file) {
  if (file.starts_with("\xff\xd8")) return JpegDecoder().decode(file);
  if (file.starts_with("\x89PNG")) return PngDecoder().decode(file);
  fail_input("expected a JPEG or PNG picture, found {}", file.empty() ? "an empty file" : "a file of another kind");
}

}  // namespace qfuse::image
