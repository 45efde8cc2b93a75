from tests.support.wiki import running_wiki

__all__ = ["running_wiki"]
