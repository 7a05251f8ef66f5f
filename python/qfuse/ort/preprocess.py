"""`python -m qfuse.ort.preprocess --input MODEL --output MODEL` runs quant_pre_process."""

import argparse

from qfuse._errors import Error, warn
from qfuse.ort.shape_inference import quant_pre_process


def _main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--input", required=True)
    parser.add_argument("--output", required=True)
    parser.add_argument("--save_as_external_data", action="store_true")
    arguments, others = parser.parse_known_args()
    if others:
        warn(f"these arguments have no effect: {' '.join(others)}")
    try:
        quant_pre_process(arguments.input, arguments.output, save_as_external_data=arguments.save_as_external_data)
    except Error as error:
        parser.error(str(error))


if __name__ == "__main__":
    _main()
