// Labels as text and tables: by position, and by the names of files.
#include "data/label_table.h"
#include "fuzz/support.h"

namespace qfuse::fuzzing {

void fuzz(Bytes bytes) {
  const std::string content(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  const data::DataListing stacked{data::SampleKind::stacked, "data.npz"};
  const data::DataListing pictures{
      data::SampleKind::pictures, "photos", {"a.png", "cats/1.jpg", "dogs/1.jpg"}, {0, 1, 2}};
  for (const data::DataListing* listing : {&stacked, &pictures}) {
    for (const char* column : {"", "label", "2"}) {
      attempt([&] {
        data::parse_label_table(content, *listing,
                                {.labels = "labels.csv", .label_column = column, .note = [](const std::string&) {}});
      });
    }
  }
}

}  // namespace qfuse::fuzzing
