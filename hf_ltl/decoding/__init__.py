"""The logits processor, the decoder and the pipeline.

A symbol is an activity's index in the model's list of activities. A choice is a symbol, or EOS as the last index.
"""
