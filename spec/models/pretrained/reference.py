"""Writes what `transformers` answers for a model, for reference.lua to compare with.

    python spec/models/pretrained/reference.py NAME_OR_FOLDER OUT.safetensors
"""

import sys

import torch
from safetensors.torch import save_file
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

PROMPT = "The old lighthouse keeper counted 1,024 steps, and then he said:"
GREEDY_TOKENS = 32

AWKWARD_TEXTS = [
    "I'll say they're sure it's 'quoted', and THEY'RE not; we'd've.",
    "  two leading,   three inside and two trailing  ",
    "tabs\t\tand\r\nline ends\n\n\n  \n end\n",
    "1234567890 3.14159 1,000,000 0x1F 12th ½ ² ٣٤ Ⅷ",
    "日本語のテキストと中文，한국어도。",
    "Ελληνικά, русский, עברית, العربية, हिन्दी, ไทย",
    "caf\u00e9 and cafe\u0301, stra\u00dfe, \u01c5",
    "\U0001f642 \U0001f468\u200d\U0001f469\u200d\U0001f467 \U0001f1f3\U0001f1ff \u2764\ufe0f",
    "no\u00a0break\u2003em\u3000wide\u200bzero\u2028line\u0085next\ufeffmark",
    "<|endoftext|>a<|im_start|>user\n <|im_end|> <|im_end <|endoftext|><|endoftext|>",
    "def f(x):\n    return x**2  # ==> {'a': [1, 2]}\\n https://example.org/a?b=c&d",
    "\x01\x1c\x7f " + "a" * 100 + " " * 40 + "!" * 33,
]


def write_reference(source, path):
    # This class follows tokenizer.json. AutoTokenizer, since version 5, swaps in a pre-tokenizer of its own, which
    # drops SmolLM2's splitting of digits.
    tokenizer = PreTrainedTokenizerFast.from_pretrained(source)
    model = AutoModelForCausalLM.from_pretrained(source, dtype=torch.float32).eval()

    def encode(text):
        return torch.tensor(tokenizer.encode(text, add_special_tokens=False))

    texts = {f"text{index}": text for index, text in enumerate(AWKWARD_TEXTS)} | {"prompt": PROMPT}
    tensors = {name: encode(text).int() for name, text in texts.items()}
    prompt = encode(PROMPT)[None]
    with torch.no_grad():
        tensors["logits"] = model(prompt).logits
        mask = torch.ones_like(prompt)
        whole = model.generate(prompt, attention_mask=mask, do_sample=False, max_new_tokens=GREEDY_TOKENS)
    greedy = [token for token in whole[0, prompt.shape[1] :].tolist() if token != model.config.eos_token_id]
    tensors["greedy"] = torch.tensor(greedy).int()
    save_file(tensors, path, texts | {"greedyTokens": str(GREEDY_TOKENS)})


if __name__ == "__main__":
    write_reference(*sys.argv[1:])
