// What the command does with language models.
#include "ebb/language.h"

#include "commands.h"
#include "core/check.h"

namespace ebb::cli {

std::string language_model_cost(const Options& options) {
  const LoadOptions& load = options.load;
  const LoadOptions usual;
  require(options.inputs.empty() && options.dims.empty() && load.precision == usual.precision &&
              load.optimize == usual.optimize && load.winograd == usual.winograd &&
              load.split == usual.split && !load.skip_padding && load.device == usual.device,
          "the cost of a language model takes only --context, --threads, --memory and --json");
  const LanguageCost report =
      language_cost(options.model, {load.threads, options.context, load.memory_limit});
  return options.json ? to_json(report) : to_string(report);
}

}  // namespace ebb::cli
