"""Loads a folder as its users would, and prints what it makes of the inputs as JSON.

usage: load_in_peers.py optimum|genai|seq2seq|speech|embed FOLDER INPUT...
"""

import json
import sys
import wave

import numpy as np


def chat(folder, question):
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder)
    text = tokenizer.apply_chat_template(
        [{"role": "user", "content": question}], add_generation_prompt=True, tokenize=False
    )
    return tokenizer, tokenizer(text, return_tensors="pt")


def optimum(folder, question):
    from optimum.onnxruntime import ORTModelForCausalLM

    tokenizer, prompt = chat(folder, question)
    return tokenizer.batch_decode(ORTModelForCausalLM.from_pretrained(folder).generate(**prompt, max_new_tokens=16))


def genai(folder, question):
    import onnxruntime_genai as og

    tokenizer, prompt = chat(folder, question)
    model = og.Model(folder)
    settings = og.GeneratorParams(model)
    settings.set_search_options(max_length=prompt["input_ids"].shape[1] + 16)
    generator = og.Generator(model, settings)
    generator.append_tokens(prompt["input_ids"][0].tolist())
    while not generator.is_done():
        generator.generate_next_token()
    return [tokenizer.decode(generator.get_sequence(0))]


def seq2seq(folder, *texts):
    from optimum.onnxruntime import ORTModelForSeq2SeqLM
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokens = ORTModelForSeq2SeqLM.from_pretrained(folder).generate(
        **tokenizer(list(texts), padding=True, return_tensors="pt"), num_beams=2
    )
    return tokenizer.batch_decode(tokens, skip_special_tokens=True)


def speech(folder, clip):
    from optimum.onnxruntime import ORTModelForSpeechSeq2Seq
    from transformers import AutoProcessor

    with wave.open(clip) as audio:
        signal = np.frombuffer(audio.readframes(audio.getnframes()), "<i2") / 32768
    processor = AutoProcessor.from_pretrained(folder)
    tokens = ORTModelForSpeechSeq2Seq.from_pretrained(folder).generate(
        **processor(signal, sampling_rate=16000, return_tensors="pt")
    )
    return processor.batch_decode(tokens, skip_special_tokens=True)


def embed(folder, *texts):
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(folder, backend="onnx").encode(list(texts), normalize_embeddings=True).tolist()


if __name__ == "__main__":
    loaders = {loader.__name__: loader for loader in (optimum, genai, seq2seq, speech, embed)}
    print(json.dumps(loaders[sys.argv[1]](*sys.argv[2:])))
