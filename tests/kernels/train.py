"""One training step of a real model: `train.py resnet|gpt2`."""

import sys

import torch

torch.manual_seed(0)
if sys.argv[1] == "resnet":
    import torchvision

    model = torchvision.models.resnet18(num_classes=10).to(memory_format=torch.channels_last)
    images = torch.randn(2, 3, 64, 64).contiguous(memory_format=torch.channels_last)
    loss = torch.nn.functional.cross_entropy(model(images), torch.tensor([3, 7]))
else:
    from transformers import GPT2Config, GPT2LMHeadModel

    sizes = {"n_layer": 2, "n_head": 2, "n_embd": 32, "n_positions": 64, "vocab_size": 300}
    model = GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))
    tokens = torch.randint(300, (2, 16))
    loss = model(tokens, labels=tokens).loss
loss.backward()
torch.optim.SGD(model.parameters(), lr=0.1).step()
print("trained")
