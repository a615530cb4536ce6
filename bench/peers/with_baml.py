"""BAML's async client with connection pooling, generated from job.baml."""

import os
from typing import Literal

import uvloop
from job import fan_out
from pydantic import BaseModel, Field, field_validator

os.environ["BAML_LOG"] = "off"

from baml_client import b


class Analysis(BaseModel):
    summary: str = Field(min_length=20, max_length=400)
    sentiment: Literal["positive", "neutral", "negative"]
    tags: list[str] = Field(min_length=1, max_length=5)
    confidence: float = Field(ge=0, le=1)

    @field_validator("tags")
    @classmethod
    def unique(cls, tags: list[str]) -> list[str]:
        if len(set(tags)) != len(tags):
            raise ValueError("tags must be unique")
        return tags


async def ask(prompt: str) -> Analysis:
    return Analysis.model_validate(await b.Analyze(prompt), from_attributes=True)


uvloop.run(fan_out(ask, Analysis))
