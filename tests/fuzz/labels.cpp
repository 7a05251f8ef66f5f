// Labels as text and tables: by position, and by the names of files.
#include "fuzz/support.h"
#include "io/label_table.h"

namespace qfuse::fuzzing {

void fuzz(Bytes bytes) {
  const std::string content(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  const io::DataListing stacked{io::SampleKind::stacked, "data.npz"};
  const io::DataListing pictures{io::SampleKind::pictures, "photos", {"a.png", "cats/1.jpg", "dogs/1.jpg"}, {0, 1, 2}};
  for (const io::DataListing* listing : {&stacked, &pictures}) {
    for (const char* column : {"", "label", "2"}) {
      attempt([&] {
        io::parse_label_table(content, *listing,
                              {.labels = "labels.csv", .label_column = column, .note = [](const std::string&) {}});
      });
    }
  }
}

}  // namespace qfuse::fuzzing
