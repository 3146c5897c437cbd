//! Search by meaning in a collection that grows, shrinks, and is kept in a file.
//!
//! A real program would get its vectors from an embedding model. This one writes 20,000 notes of its
//! own, and learns what words mean from the company they keep, so it needs no download.
//!
//! Run it with `cargo run --release --example semantic_search`.

use wgfuse::{Dictionary, Engine, Filter, Matrix, Metric, Precision, Result, check::Random};

const TOPICS: [&str; 4] = [
    "oven flour butter simmer garlic dough recipe whisk roast onion pastry broth",
    "orbit comet nebula telescope galaxy eclipse planet lunar quasar meteor solar star",
    "violin chord tempo melody choir rhythm sonata drum octave piano concert harmony",
    "anchor harbour mast tide rudder keel voyage sail deck compass hull crew",
];
const WORDS_IN_A_TOPIC: usize = 12;
const WIDTH: usize = 96;

/// Six words about one topic, and one about anything.
type Note = [usize; 7];

fn main() -> Result<()> {
    let words = Vec::from_iter(TOPICS.iter().flat_map(|topic| topic.split(' ')));
    let text = |note: &Note| note.map(|word| words[word]).join(" ");
    let mut notes = write_notes(20_000, words.len());
    let meanings = learn_meanings(&notes, words.len());
    let embed = |notes: &[Note]| Vec::from_iter(notes.iter().flat_map(|note| sum(&meanings, note)));

    // Notes arrive in batches. Each keeps its number for good, so that serves as its key.
    let engine = Engine::auto()?;
    let empty = Dictionary::builder(Matrix::new::<f32>(&[], WIDTH)?);
    let mut index = empty.metric(Metric::Cosine).precision(Precision::F16).build(&engine)?;
    for batch in notes.chunks(5000) {
        index.append(Matrix::new(&embed(batch), WIDTH)?)?;
    }

    // The filter allows only notes without the query's word, so only their meaning can match.
    let comet = words.iter().position(|&word| word == "comet").expect("a known word");
    let without = (0..).zip(&notes).filter(|(_, note)| !note.contains(&comet));
    let others = index.filtered(Filter::new().allow(&Vec::from_iter(without.map(|(k, _)| k))))?;
    println!("About comets, without the word:");
    for (k, similarity) in others.search(Matrix::new(&meanings[comet], WIDTH)?, 3)?.row(0) {
        println!("  {similarity:.3}  {}", text(&notes[k as usize]));
        assert_eq!(notes[k as usize][0] / WORDS_IN_A_TOPIC, comet / WORDS_IN_A_TOPIC);
    }

    // Two notes are sent again. Each should find its earlier copy, and not merely itself.
    let again = [notes[123], notes[4567]];
    let rows = embed(&again);
    let first = index.append(Matrix::new(&rows, WIDTH)?)?;
    notes.extend(again);
    let twins = index.filtered(Filter::new().threshold(0.99999).exclude(&[first, first + 1]))?;
    let found = twins.scorer(usize::MAX).range_search(&twins, Matrix::new(&rows, WIDTH)?, 1000)?;
    println!(
        "Notes {first} and {} repeat notes {:?}, which are removed.",
        first + 1,
        found.atoms()
    );
    assert!(found.atoms().contains(&123) && found.atoms().contains(&4567));
    index.remove(found.atoms())?;

    // The next start of the program has nothing to build.
    let folder = tempfile::tempdir().expect("a temporary folder");
    let path = folder.path().join("notes.safetensors");
    index.save(&path)?;
    let index = Dictionary::open(&engine, &path)?;
    let best = index.search(Matrix::new(&rows, WIDTH)?, 1)?;
    println!(
        "From the file, on {}, their best matches are {:?}.",
        best.route().backend,
        best.atoms()
    );
    assert_eq!(best.atoms(), [first, first + 1]);
    Ok(())
}

fn write_notes(count: usize, words: usize) -> Vec<Note> {
    let draws = Random::new(0).integers(7 * count, 255);
    Vec::from_iter(draws.as_chunks::<7>().0.iter().enumerate().map(|(number, draws)| {
        let (draws, topic) = (draws.map(|draw| (draw + 255.0) as usize), number % TOPICS.len());
        let mut note = draws.map(|draw| topic * WORDS_IN_A_TOPIC + draw % WORDS_IN_A_TOPIC);
        note[6] = draws[6] % words;
        note
    }))
}

/// Random indexing: each word has a random vector, and means the mean of its notes' sums of those.
fn learn_meanings(notes: &[Note], words: usize) -> Vec<Vec<f32>> {
    let mut random = Random::new(1);
    let signatures = Vec::from_iter((0..words).map(|_| random.normal(WIDTH)));
    Vec::from_iter((0..words).map(|word| {
        let own = notes.iter().filter(|note| note.contains(&word));
        let company = Vec::from_iter(own.flatten().copied());
        sum(&signatures, &company).map(|x| x / company.len() as f32).collect()
    }))
}

fn sum(vectors: &[Vec<f32>], words: &[usize]) -> impl Iterator<Item = f32> {
    (0..WIDTH).map(move |column| words.iter().map(|&word| vectors[word][column]).sum())
}
