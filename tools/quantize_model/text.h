// Pieces of text that several commands print.
#pragma once

#include "qfuse/qfuse.h"

namespace qfuse::cli {

std::string size_text(std::uint64_t bytes);
std::string counted(std::size_t count, std::string_view noun);
std::string output_lines(const std::vector<OutputError>& outputs);

/// The names of nodes, by their op and what there is to say about them.
using NodeGroups = std::map<std::pair<std::string, std::string>, std::vector<std::string>>;

/// One line for each group. The JSON has every node.
std::string group_lines(const NodeGroups& groups);

}  // namespace qfuse::cli
