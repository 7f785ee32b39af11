"""python -m spacy_he2eel"""

from spacy_he2eel.cli.main import main

if __name__ == "__main__":
    main()
