"""The Gymnasium environments, their pictures and their ids."""
