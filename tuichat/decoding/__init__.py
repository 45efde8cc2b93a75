"""From messages and a hole to tokens: the template, the sampler and the token loop."""
