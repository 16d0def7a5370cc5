"""A tiny run of one framework that writes its own event files too. Usage: curves.py FRAMEWORK [VARIANT]"""

import os
import sys
import time

FOLDER = os.environ["RUNTELEMETRY_DIR"]


def hugging_face(variant=""):
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

    config = GPT2Config(vocab_size=32, n_embd=8, n_layer=1, n_head=1, bos_token_id=0, eos_token_id=0)
    texts = [{"input_ids": tokens, "labels": tokens} for tokens in torch.randint(32, (70, 8))]
    arguments = TrainingArguments(
        max_steps=300,
        logging_steps=2,
        logging_first_step=True,
        eval_strategy="steps",
        eval_steps=75,
        save_strategy="no",
        report_to="tensorboard",
    )
    Trainer(GPT2LMHeadModel(config), arguments, train_dataset=texts, eval_dataset=texts).train()


def lightning(variant=""):
    import torch
    from lightning import LightningModule, Trainer
    from lightning.pytorch.callbacks import TQDMProgressBar
    from lightning.pytorch.loggers import TensorBoardLogger

    class Model(LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(8, 1)

        def training_step(self, inputs):
            loss = self.layer(inputs).square().mean()
            self.log("train_loss", loss, prog_bar=True)
            return loss

        def validation_step(self, inputs):
            self.log("val_loss", self.layer(inputs).square().mean(), prog_bar=True)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.001)

    trainer = Trainer(
        max_epochs=3,
        log_every_n_steps=1,
        val_check_interval=20,
        logger=TensorBoardLogger(FOLDER),
        enable_checkpointing=False,
        enable_model_summary=False,
        callbacks=[TQDMProgressBar(refresh_rate=int(variant or 1))],
    )
    trainer.fit(Model(), *(torch.utils.data.DataLoader(torch.randn(count, 8)) for count in (40, 3)))


def keras(variant="1"):
    import keras
    import numpy as np
    from tensorboardX import SummaryWriter

    writer = SummaryWriter(FOLDER)

    class Log(keras.callbacks.Callback):
        """Keras's TensorBoard callback needs TensorFlow. This writes the same values at the same steps."""

        def on_train_batch_end(self, batch, logs=None):
            time.sleep(0.005)

        def on_epoch_end(self, epoch, logs=None):
            for name, value in logs.items():
                writer.add_scalar(f"epoch_{name}", value, epoch)

    model = keras.Sequential([keras.Input((8,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse", metrics=["mae"])
    inputs = np.random.default_rng(0).random((100, 8))
    options = {"validation_split": 0.2, "callbacks": [Log()], "verbose": int(variant)}
    model.fit(inputs, inputs.sum(axis=1), batch_size=2, epochs=4, **options)
    writer.close()


globals()[sys.argv[1]](*sys.argv[2:])
