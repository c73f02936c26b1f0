"""The LSTM, the GPT preset, the activity tokenizer and cached decoding."""
